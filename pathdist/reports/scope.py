"""The sixth stage: how far a negation or a hedge reaches in prose. All text here is folded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pathdist.reports.cues import Cues
from pathdist.reports.mentions import MASK, Mention, Reading
from pathdist.reports.text import HAN, HAN_CHARACTER

Reach = bool | None  # None where the sentence can be read both ways

# Of two cues that are as long as each other, the kind named first here wins.
_KINDS = (
    "not a cue", "hedge after", "hedge", "negation after", "negation", "hearsay after", "hearsay",
    "quoted", "withdrawn", "withdrawn after", "either", "sought", "sought after",
)  # fmt: skip
_SIGNS = {
    "hedge after": re.compile(r"\(\?\)|\(?(?:±|\+/-)\)|(?<=[^\s(,:])\?(?! ?no\b)| \?$"),
    "hedge": re.compile(r"(?<![^\s(,:])\?(?= ?[^\W\d])(?! ?no\b)|(?:±|\+/-)(?!\))"),
    "hearsay after": re.compile(r"\b(?:in|since) (?:19|20)\d\d\b|\((?:19|20)\d\d\)"),
    "negation after": re.compile(r"\( ?- ?\)|[=?-] ?(?:no|nil|neg)(?= *(?:$|[.,;)]))"),
}
_PREFIXES = ("non", "非")  # they deny the next word alone
_ROMAN_NUMERAL = re.compile(r"[ivx]{1,4}(?=[.)] )")
_HAS_SIGN = re.compile(r"[?±+=-]|\d{4}")

# Patterns, in which <kind> stands for the cues of that kind.
_STOP = r"[;!?。\n]|(?<!\be\.g)(?<!\bi\.e)\.(?!\d|[ge]\.)| - |<stop>"
_END_OF_QUOTATION = r"""\w.*(?::|["”]|' )"""
_VERB = r"<verb>(?! of)"
_LIST_END = r"<verb|without|with|and>"
_SEPARATOR = r",? ?<and|or>|[,、/&]"
_AND = r"<and>|&"
_NEW_PHRASE = r"(?<!increase )(?:<new phrase>|\bin $)|:"
_ASIDE = r"\([^()]*\)|, however,(?= <linking> )"
_LINK = r"(?:<linking>|[ :(=,-])*$"
_NOUGHT = r" ?[(=-]? ?(?:score |grade )?0 ?%?\)?(?= *(?:$|[,;\n。]|\.(?!\d)))"
# "H. pylori negative gastritis" denies the first, and "carcinoma negative LVI" the second.
_NEGATIVE_BETWEEN = r" (?:negative|neg) (?!<preposition|one place|marker|after a clause>)[^\W\d]"
# Whatever a term "is not" or "may be" puts it in doubt, but for its extent: "is not completely excised".
_UNSURE_PREDICATE = (
    r"(?: (?!<preposition|with|without|and|or|stop|other subject|one place|marker>)[a-z]+)?(?: <linking>)*"
    r" <unsure verb>(?!(?: <linking>)* <extent>)"
)
_OWN_RESULT = "<marker>$"  # "carcinoma HER2 negative"
# Chinese typists put a space for a comma.
_PAUSE = rf"(?<=[{HAN}])(?<![无见显疑确及和与或伴]) (?=[{HAN}])(?!<and|or|negation after|hedge after>)"


class _Cue(NamedTuple):
    kind: str
    follows: bool
    """Whether it is said of what came before it."""
    start: int
    end: int
    words: str

    @property
    def is_chinese(self) -> bool:
        return bool(HAN_CHARACTER.match(self.words))


@dataclass(frozen=True)
class _Item:
    """A mention in a list after a cue: ``before``, CUE, ``earlier`` items, MENTION, ``rest``."""

    before: str
    earlier: list[str]
    separators: list[str]
    rest: str
    asserted: bool
    is_clause: bool

    @property
    def has_comma(self) -> bool:
        return any("," in separator for separator in self.separators)

    @property
    def starts_with_term(self) -> bool:
        return MASK in self.earlier[0]


class Statement:
    """One line of prose, from ``start`` to ``end`` in a sentence whose mentions are masked in ``hidden``."""

    def __init__(
        self, text: str, hidden: str, span: tuple[int, int], mentions: Sequence[Mention], cues: Cues
    ) -> None:
        self._text, self._mentions, self._regex = text, mentions, cues.regex
        self._start, self._end = span
        line = text[self._start : self._end]
        found = cues.find(_KINDS, line)
        if _HAS_SIGN.search(line):
            found += [(kind, sign) for kind, regex in _SIGNS.items() for sign in regex.finditer(line)]
        self._cues = []
        for kind, cue in sorted(found, key=lambda each: each[1].start()):
            start, end = self._start + cue.start(), self._start + cue.end()
            if kind == "either":
                self._cues += [_Cue("hedge", follows, start, end, cue[0]) for follows in (True, False)]
            elif kind != "not a cue":
                self._cues.append(
                    _Cue(kind.removesuffix(" after"), kind.endswith(" after"), start, end, cue[0])
                )
            elif MASK not in hidden[start:end]:
                hidden = hidden[:start] + "x" * (end - start) + hidden[end:]
        for pause in () if line.isascii() else self._regex(_PAUSE).finditer(text, *span):
            if hidden[pause.start()] != MASK:
                hidden = f"{hidden[: pause.start()]},{hidden[pause.end() :]}"
        self._masked = hidden

    def _has(self, pattern: str, text: str) -> bool:
        return bool(self._regex(pattern).search(text))

    def _clause_before(self, position: int) -> str:
        return self._regex(_STOP).split(self._masked[self._start : position])[-1]

    def _clause_after(self, position: int) -> str:
        return self._regex(_STOP).split(self._masked[position : self._end], maxsplit=1)[0]

    def site_of(self, mention: Mention) -> str:
        """Return the label of a specimen that has no letter or number: "left apex:", "II."."""
        *labels, _ = self._clause_before(mention.start).split(":")
        if labels and self._has("<site|procedure>", labels[0]):
            return labels[0].strip()
        label, dash, _ = self._masked[self._start : mention.start].partition(" - ")
        if dash and self._has("<procedure>", label):
            return label.strip()
        numeral = _ROMAN_NUMERAL.match(self._text, self._start)
        return numeral[0] if numeral else ""

    def is_object(self, mention: Mention) -> bool:
        """Whether a label is about something else in the term: "treatment effect in carcinoma"."""
        return self._has("(?!of )<preposition> $", self._clause_before(mention.start))

    def is_about_one_place(self, mention: Mention) -> bool:
        return self._has(
            "<one place>", f"{self._clause_before(mention.start)} {self._clause_after(mention.end)}"
        )

    def read(self, mention: Mention, *, is_label: bool, has_colon: bool) -> Reading:
        """Return what the line says of a mention. Of a field's label, only the words before it speak."""
        said: list[tuple[str, _Cue]] = []
        for cue in self._cues:
            # In "LVI: no PNI: yes", the negation answers the field before.
            is_last_answer = has_colon and self._masked[self._start : cue.start].rstrip().endswith(":")
            if is_label and (cue.start >= mention.end or is_last_answer):
                continue
            if (reaches := self._reaches(cue, mention)) is not False:
                said.append((cue.kind if reaches else "hedge", cue))
        kinds = {kind for kind, _ in said}
        if "withdrawn" in kinds:
            return Reading.NEGATED
        if kinds & {"hearsay", "quoted"} or self._is_followed_by("[ -]?<makes a topic>", mention):
            return Reading.HEARSAY
        said = [(kind, cue) for kind, cue in said if kind != "sought"]
        if not said:
            if kinds and not is_label:
                return self._result_of_search(mention)
            if self._is_followed_by(_NOUGHT, mention):
                return Reading.NEGATED
            is_unsure = self._is_followed_by(f"{_NEGATIVE_BETWEEN}|{_UNSURE_PREDICATE}", mention)
            return Reading.UNCERTAIN if is_unsure and not is_label else Reading.PRESENT
        (first, _), (last, last_cue) = said[0], said[-1]
        # "No features suggestive of X" denies it; "possibly no X" does not.
        if first == "hedge" or (last == "hedge" and last_cue.start >= mention.start):
            return Reading.UNCERTAIN
        is_denied_twice = sum(kind == "negation" for kind, _ in said) > 1 and last_cue.start >= mention.start
        if is_denied_twice and not self._has("<or>", self._masked[self._start : self._end]):
            return Reading.UNCERTAIN
        return Reading.NEGATED_IN_PART if self.is_about_one_place(mention) else Reading.NEGATED

    def _is_followed_by(self, pattern: str, mention: Mention) -> bool:
        return bool(self._regex(pattern).match(self._text, mention.end, self._end))

    def _result_of_search(self, mention: Mention) -> Reading:
        """A stain for X says nothing of X until its result does."""
        result = self._regex("(?P<no>(?:<sighting> )?(?:<no>|<without> ))|(?P<yes><yes|sighting>)").search(
            self._masked, mention.end, self._end
        )
        if result and result["yes"]:
            return Reading.PRESENT
        return Reading.NEGATED if result and result["no"] else Reading.UNANSWERED

    def _reaches(self, cue: _Cue, mention: Mention) -> Reach:
        if mention.start <= cue.start < mention.end:
            # In "the granular layer is absent" the cue ends in the term's own word.
            last = cue.end - 1 if cue.follows and cue.kind == "negation" else cue.start
            return cue.words not in _PREFIXES and any(start <= last < end for start, end in mention.gaps)
        if self._masked[cue.start] == MASK and not (cue.words in _PREFIXES or self._is_shared(cue)):
            return False
        if cue.follows:
            return cue.start >= mention.end and self._reaches_back(cue, mention)
        if cue.start >= mention.start:
            return False
        between = self._masked[cue.end : mention.start]
        if cue.kind == "hearsay":
            return not self._has(f"{_STOP}|<own findings>", between) and (
                ")" not in between or "(" in between
            )
        if cue.kind == "quoted":
            return not self._has(f"{_STOP}|{_END_OF_QUOTATION}", between)
        if cue.words in _PREFIXES:
            return self._text[cue.end : mention.start] in ("", "-", " ")
        if cue.kind == "withdrawn":
            return not self._has(f"{_STOP}|<replaced by>", between)
        return self._reaches_on(cue, mention)

    def _is_shared(self, cue: _Cue) -> bool:
        """Whether a term's own first word governs a list too: "no granular layer or parakeratosis"."""
        goes_on = self._regex(f",? ?<or>|(?=[{HAN}])<and>|、")
        return any(m.start == cue.start and goes_on.match(self._text, m.end) for m in self._mentions)

    def _reaches_on(self, cue: _Cue, mention: Mention) -> Reach:
        """Whether a cue governs a later mention."""
        between = self._regex(_ASIDE).sub("", self._masked[cue.end : mention.start]).lstrip(": ")
        if ")" in between or self._has(_STOP, between):
            return False
        if cue.words[0].isdigit():  # "0/12 nodes show carcinoma"
            return not self._has(_SEPARATOR, between)
        if self._has(_VERB, between):
            return None if self._has("<seen>,? <or> $", between) else False  # "no X is seen or Y"
        *earlier, own = self._regex(_SEPARATOR).split(between)
        place, *new_phrases = self._regex(_NEW_PHRASE).split(own)
        if new_phrases and self._has("<list heading> $", place) and own.endswith((" of ", " for ")):
            return True  # "no evidence in these sections of carcinoma"
        if new_phrases and (earlier or place.strip()):  # "no atypia in the acanthotic epidermis"
            return False
        if attached := self._regex("<with>").search(own):  # "no hyperkeratosis with parakeratosis"
            is_finding = self._is_asserted(own[attached.end() :])
            return None if MASK in own[: attached.start()] and not is_finding else False
        if not earlier:
            return True
        words = self._text[mention.start : mention.end]
        item = _Item(
            before=self._clause_before(cue.start),
            earlier=earlier,
            separators=self._regex(_SEPARATOR).findall(between),
            rest=self._clause_after(mention.end),
            asserted=self._is_asserted(own + words),
            is_clause=bool(mention.gaps) and self._has("<predicate>$", words),
        )
        return self._in_chinese_list(item, cue) if cue.is_chinese else self._in_list(item, cue)

    def _is_asserted(self, item: str) -> bool:
        """Whether an item starts as a finding does, and not as one more thing denied."""
        return bool(self._regex(" *<starts a finding>").match(item))

    def _is_interrupted(self, item: _Item) -> bool:
        attached = any(self._has("<with>", earlier) for earlier in item.earlier)
        return attached or any(map(self._is_asserted, item.earlier[1:]))

    def _ends_in_or(self, item: _Item) -> bool:
        return self._has("<or>", self._regex(_LIST_END).split(item.rest, maxsplit=1)[0])

    def _in_list(self, item: _Item, cue: _Cue) -> Reach:
        """A list that closes with "or" is denied whole. Without one, any sign of a new statement ends it."""
        if self._has("<or>", item.separators[-1]):
            return True
        if self._is_interrupted(item) or item.is_clause:
            return False
        if self._ends_in_or(item):
            return not (item.asserted and self._has(_AND, item.separators[-1]))
        if item.asserted or any(self._has("<or>", separator) for separator in item.separators):
            return False
        is_hedge = cue.kind == "hedge"
        if (is_hedge or cue.words == "not") and not item.starts_with_term:  # "not involved, acanthosis"
            return False
        # "No atypia and acanthosis is present"
        if verb := self._regex(" *(?:(<singular>)|<own verb>|:)").match(item.rest):
            alone = len(item.earlier) == 1 and (verb[1] or item.has_comma)
            if alone or ":" in verb[0] or self._has(_VERB, item.before):
                return False
        if not item.has_comma:
            return True
        if is_hedge or item.separators == [", and"] or item.before.endswith("in the "):  # "absence of X, Y"
            return False
        is_pair = len(item.earlier) == 1 and not self._has(_SEPARATOR, item.rest)
        if is_pair and cue.words == "no" and not item.starts_with_term:  # "no muscle, adenocarcinoma"
            return None
        if MASK not in item.before or cue.words.endswith(("for", ":")):
            return True
        # A negation in the middle of a list of findings: "hyperkeratosis, no parakeratosis, acanthosis".
        return False if item.before.rstrip().endswith(",") else None

    def _in_chinese_list(self, item: _Item, cue: _Cue) -> Reach:
        """The enumeration comma and the conjunctions go on with a list; a plain comma starts a statement."""
        last_is_or = self._has("<or>", item.separators[-1])
        if item.has_comma:
            closes = last_is_or or (
                self._ends_in_or(item) and "," not in self._regex("<or>").split(item.rest)[0]
            )
            return closes and item.starts_with_term and not self._is_interrupted(item)
        if last_is_or:
            return True
        if self._is_interrupted(item):
            return False
        if self._has(_AND, item.separators[-1]):
            return cue.kind == "negation" or item.starts_with_term
        return not (item.asserted or self._regex("<own verb>").match(item.rest))

    def _reaches_back(self, cue: _Cue, mention: Mention) -> Reach:
        """Whether a cue governs an earlier mention."""
        whole = self._regex(_ASIDE).sub("", self._masked[mention.end : cue.start])
        if self._has(_STOP, whole.rstrip(" -")):
            return False
        between = self._regex(_LINK).sub("", whole, count=1)
        link = whole[len(between) :]
        if self._has(_OWN_RESULT, between) and not self._has("<preposition>", between):
            return False
        is_singular = self._has("<singular>", f"{link} {cue.words.partition(' ')[0]}")
        if is_singular and self._regex(f" <with> {MASK}+").fullmatch(between):
            return True
        if "," in link and cue.is_chinese and not cue.words.startswith(("待", "可能", "不")):
            return False
        if "," in link and cue.words.endswith("ly") and self._masked[cue.end : cue.end + 1] == ",":
            return False
        if self._has(f"{_VERB}|<with>|[(:]", between):
            return False
        separators = self._regex(_SEPARATOR).findall(between)
        if not separators:
            # In "acanthosis suggesting psoriasis is possible" the cue is about something else.
            words = between.strip(MASK)
            if self._has("<other subject|one place>", words) and not self._has("^ <preposition>", words):
                return False
            return not self._has("<other subject>", words) and (not cue.is_chinese or len(words) <= 3)
        last_is_or = self._has("<or>", separators[-1])
        if is_singular and not last_is_or:
            return False
        if not cue.words[-1].isalpha() or not cue.words[0].isalpha() or ":" in link or "(" in link:
            return False  # a sign or a form's answer is for one item
        every = self._has("<plural>", f"{link} {cue.words.partition(' ')[0]}")
        joined = last_is_or or self._has(_AND, separators[-1]) or separators[-1] == "/"
        if cue.is_chinese:
            if "," in between:
                return None if every and between.endswith(MASK) else False
            return True if every or joined else (None if between.endswith(MASK) else False)
        if not joined or separators == [", and"]:
            return False
        before = self._clause_before(mention.start)
        if verbs := list(self._regex(_VERB).finditer(before)):
            # "Shows X, and Y and Z are absent": X belongs to the first verb, Y does not.
            return "," in before[verbs[-1].end() :] and not any("," in mark for mark in separators)
        if not self._is_asserted(self._regex(_SEPARATOR).split(before)[-1]) or (every and "," not in between):
            return True
        return None if every else False
