"""Negations and hedges in English and Chinese, and how far each reaches. All text here is lower case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from .vocabulary import HAN

Span = tuple[int, int]


class Reading(Enum):
    """What a sentence says of one mention."""

    PRESENT = auto()
    NEGATED = auto()
    UNCERTAIN = auto()
    NEGATED_IN_PART = auto()  # "no parakeratosis at the margin"
    HEARSAY = auto()  # the clinical history, or an earlier biopsy


@dataclass(frozen=True)
class Mention:
    """Where a term is named. Cues inside it are the term's own words, unless they are in one of its gaps."""

    start: int
    end: int
    gaps: tuple[Span, ...] = ()


_SEEN = (
    "seen|identified|present|observed|noted|found|detected|evident|apparent|appreciated|visible|demonstrated|"
    "recogni[sz]ed|shown|discernible|prominent|conspicuous|significant|obvious|confirmed|"
    "a (?:[a-z]+ )?feature|features"
)
_SHOW = "show|reveal|demonstrate|exhibit|display|contain|have|see|identify|find|represent|be|indicate|suggest"
_EXCLUDED = "(?:be |been )?(?:[a-z]+ly )?(?:excluded|ruled[ -]out|assessed|evaluated|determined)"
_CANNOT = "(?:can ?not|can't|could not|couldn't|not|unable to|difficult to|hard to|impossible to)"
_CLOSES = (
    r"(?= *(?:$|[.,;)\n/|]|(?:in|on|at|from|within|throughout|and|but|or|here|as|with|while|whereas|though|"
    r"although|however|except)\b))"
)
_CLOSES_ZH = f"(?![{HAN}a-z、:]|:? [a-z])"

# Earlier kinds win where two start at the same place.
_ENGLISH = {
    "pseudo": r"not (?:only|just|merely|otherwise|necessarily|un[a-z]+|limited to|confined to|restricted to)|"
    r"(?:no|without(?: a| any)?) (?:doubt|question)|no (?:significant |interval )?(?:change|difference) in|"
    r"no(?=\.? ?\d)|no (?:more|less|fewer) than|not to mention",
    "hedge_after": rf"{_CANNOT} (?:yet |[a-z]+ly )?{_EXCLUDED}|"
    r"(?:should|must|to) be (?:excluded|ruled out|considered)|"
    rf"(?:may|might|could)(?: also| well| not)? be (?:{_SEEN}|absent)|"
    rf"(?:possibly|probably|likely|questionably|perhaps|equivocally) (?:not )?(?:{_SEEN}|absent){_CLOSES}|"
    r"(?:possible|probable|(?:un)?likely|suspected|suspicious|questionable|equivocal|uncertain|unclear|"
    r"doubtful|"
    rf"indeterminate|suggested|favou?red|a possibility|not certain|difficult to (?:assess|exclude)){_CLOSES}",
    "hedge": rf"{_CANNOT} (?:[a-z]+ly )?(?:exclude|rule[ -]out|assess|confirm)|rule[ -]out|r/o|to exclude|"
    r"with or without|whether(?: or not)?(?: there (?:is|are))?|if(?: there (?:is|are))?|"
    r"(?:not (?:sure|certain|clear)|uncertain|unclear)(?: (?:if|whether)(?: there (?:is|are))?)?|"
    r"possibl[ey]|possibility of|probabl[ey]|(?:un)?likely|perhaps|maybe|questionabl[ey]|equivocal|doubtful|"
    r"query|"
    r"presum(?:ed|ably|ptive)|suspect(?:ed)?|suspici(?:ous|on)|suggest(?:ive|ion|ions|ing|s)?|"
    r"concern(?:ing)? for|"
    r"favou?r(?:s|ing)?|borderline|hint of|versus|vs\.?|"
    rf"(?:may|might|could)(?: also| well| not)?(?: (?:{_SHOW}))?|"
    r"resembling|mimicking|simulating|reminiscent of|(?:evaluate|assess|look|check) for",
    "negation": rf"(?:not (?:{_SEEN})|absent|negative|negatives|negative findings|absent features)(?: ?:|"
    r" are\b| is\b)|"
    r"(?:negative|absent) (?:for|of)|neg for",
    "negation_after": r"(?:not|no longer|never|cannot|[a-z]+n't)(?: be|"
    rf" been)?(?: [a-z]+ly)? (?:{_SEEN})(?! of)|"
    r"(?:absent|lacking|missing|negative|excluded|ruled out|inconspicuous|resolved|"
    rf"none(?: (?:{_SEEN}))?){_CLOSES}|"
    rf"(?<=is )(?:absent|not{_CLOSES})|(?<=are )(?:absent|not{_CLOSES})",
    "negation_": rf"no(?: longer)?|(?:not|never|[a-z]+n't|fail(?:s|ed)? to)(?: [a-z]+ly)?(?: (?:{_SHOW}))?"
    r"(?: (?:accompanied by|associated with))?|without|w/o|neither|nor(?: (?:is|are|was|were)(?: there)?)?|"
    r"(?:absence|free|devoid|none) of|lack(?:s|ed|ing)?|absent|rather than|instead of|rules out|excludes|"
    r"non(?=[ -])",
    "hearsay": r"history(?: of)?|h/o|hx|(?:previous|prior|earlier|outside) (?:biops(?:y|ies)|specimen|"
    r"report)|"
    r"previously|clinical(?: (?:diagnosis|impression|details|information|data|notes?))?(?= ?:)|clinically|"
    r"differential",
}
_OTHER = {
    "pseudo": "无(?:菌|论|色素|定形|结构|症状|痛|数|序|规则|规律|疑|明显诱因)|不仅|不但|毫无疑问",
    "hedge_after": rf"(?:可能性?[较很]?[大小]?|可疑|待[排查定]除?|待除外|待确[定认诊]|不确定|不肯定|存疑|"
    rf"尚?(?:不能?|未能?|难以?|无法)(?:完全)?(?:除外|排除|确定|肯定|判断|评估)|可能存在){_CLOSES_ZH}|"
    r"\(\?\)|\(?(?:±|\+/-)\)|(?<=[^\s(,:])\?(?! ?no\b)| \?$",
    "hedge": r"(?:不能?|未能?|难以?|无法)(?:完全)?(?:除外|排除|确定|肯定|判断)(?:是否)?(?:有|存在)?|"
    r"(?:可疑|疑似|疑|似乎|(?<![类相近])似|可能|或许|考虑|倾向于?|怀疑|是否)(?:为|是|可见|见|有|存在|伴有?)?|"
    r"有无|[待需请](?:排除|除外|排)|\?(?= ?[^\W\d])(?! ?no\b)|±|\+/-",
    "negation_after": rf"\( ?- ?\)|[:=?-] ?(?:no|nil|0|neg){_CLOSES}|"
    r"(?:未见到?|未(?:发现|查见|检出|观察到|出现|形成)|不(?:明显|显著|存在)|阴性|缺如|已?排除|(?<!有)无|"
    rf"没有|否){_CLOSES_ZH}",
    "negation": "(?:未|没有?)(?:能|再|明确|明显)?(?:见到?|发现|查见|查到|找到|找见|检出|检见|观察到|看到|"
    "出现|显示|提示|形成|伴有?|示|呈|有)"
    "(?:有|存在)?|没有|无|不(?:伴有?|见|存在|具有|含|支持|是|呈)|缺乏|缺少|否认|排除|而非|并非|"
    "非(?![特典常])|"
    "[不未](?=[增肥厚消变萎薄]|明显[增肥变])",
    "hearsay": "既往|病史|临床(?:诊断|考虑|印象|资料)|曾|上次|前次|鉴别",
}


def _alternatives(kinds: dict[str, str]) -> str:
    return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())


_ENGLISH_CUE = re.compile(rf"(?<![a-z])(?:{_alternatives(_ENGLISH)})(?:(?<![a-z])|(?![a-z]))")
_OTHER_CUE = re.compile(_alternatives(_OTHER))
_OTHER_SIGNS = re.compile(r"[:=?+(-]")

_MASK = "§"
_VERBS = (
    r"\b(?:is|are|was|were|has|have|shows?|showed|showing|reveals?|revealed|demonstrates?|exhibits?|"
    r"displays?|"
    r"contains?|seen|noted|present|identified|observed|there|appears?|remains?)\b(?! of)|可见|[见示呈有]"
)
_VERB = re.compile(_VERBS)
_STOP = re.compile(
    r"[;!?。\n]|(?<!\be\.g)(?<!\bi\.e)\.(?!\d|[ge]\.)|"
    r"\b(?:but|however|(?:al)?though|yet|whereas|while|whilst|except|"
    r"apart|aside|besides|other than|despite|which|where|because|due to|only|just|instead|plus|"
    r"nevertheless)\b|"
    r"但|然而|却|而|仅|只|其[余中间上下]|另|同时| - "
)
_SEPARATOR = re.compile(r",? ?\b(?:and/or|and|or|nor|as well as)\b|[,、/&]|以及|[及和与或]")
_PAUSE = re.compile(
    f"(?<=[{HAN}])(?<![无见显疑确及和与或伴]) (?=[{HAN}])(?![及和与或]|"
    f"(?:未见|可疑|阴性|无|不明显|待排){_CLOSES_ZH})"
)
_OR = re.compile(r"\bn?or\b|或")
_AND = re.compile(r"\band\b|[&及和与]")
_ASIDE = re.compile(r"\([^()]*\)")
_ATTACHED = re.compile(r"\b(?:with|accompanied)\b|伴|并")
_NEW_PHRASE = re.compile(
    r"\b(?:(?<!increase )in|within|on|over|overl(?:ying|ies)|under(?:lying)?|beneath|below|above|among|amid|"
    r"around|"
    r"adjacent|near|at|from|beyond) (?:the|an?|this|these|areas?|its)\b|\bof (?:the|this)\b|:|"
    r"的(?<!明[显确]的)(?<!典型的)"
)
_ASSERTED = re.compile(
    r" *(?:an?|the|some|mild|moderate|marked|slight|minimal|severe|focal|patchy|diffuse|dense|sparse|"
    r"prominent|"
    r"extensive|numerous|many|few|several|scattered|occasional|(?:ir)?regular|compact|confluent|superficial|"
    r"abundant|"
    r"possible|probable|absent|loss|no|without|lack[a-z]*|with|[a-z]+ly)\b|"
    r" *(?:[轻中重]度|少[量许]|大量|散在|局[灶部]|真皮|可疑)"
)
_OWN_VERB = re.compile(
    r" *(?:(?P<singular>is|was)|are|were|present|seen|noted)\b| *:|(?:明显|显著|可见|存在)"
)
_SINGULAR = re.compile(r"\b(?:is|was|has)(?: [a-z]+)? *$")
_ALL = re.compile(r"\b(?:are|were|both|all)\b|[均都皆]")
_LINKING = re.compile(
    r"(?:\b(?:is|are|was|were|has|have|been|appears?|seems?|to|be|also|both|all|[a-z]+ly)\b|"
    r"[ :(=,均都皆则亦也并-])*$"
)
_ONE_PART = re.compile(
    r"\b(?:margins?|edges?|periphery|elsewhere|rest|remain[a-z]+|adjacent|surrounding|other|further|"
    r"additional|"
    r"confluent|diffuse|extensive|marked|deep|deeper|over|overlying|beneath)\b|切缘|边缘|其余|其他|周边|融合|"
    r"弥漫|深"
)


def read(text: str, mentions: Sequence[Mention]) -> list[Reading]:
    """Return what ``text``, a sentence or a few, says of each mention in it."""
    found = list(_ENGLISH_CUE.finditer(text))
    if not text.isascii() or _OTHER_SIGNS.search(text):
        found = sorted([*found, *_OTHER_CUE.finditer(text)], key=re.Match.start)
    cues = [cue for cue in found if cue.lastgroup != "pseudo"]
    if not cues:
        return [Reading.PRESENT] * len(mentions)
    masked = _PAUSE.sub(",", text)  # Chinese typists put a space for a comma
    for mention in mentions:
        masked = masked[: mention.start] + _MASK * (mention.end - mention.start) + masked[mention.end :]
    return [_reading(text, masked, mention, mentions, cues) for mention in mentions]


def _reading(
    text: str, masked: str, mention: Mention, mentions: Sequence[Mention], cues: Sequence[re.Match[str]]
) -> Reading:
    said: list[tuple[str, re.Match[str]]] = []
    for cue in cues:
        kind, _, after = str(cue.lastgroup).partition("_")
        if mention.start <= cue.start() < mention.end:
            reaches: bool | None = any(start <= cue.start() < end for start, end in mention.gaps)
        elif masked[cue.start()] == _MASK and not _shared(text, cue, mentions):
            reaches = False
        elif kind == "hearsay":
            reaches = cue.end() <= mention.start and not _STOP.search(masked, cue.end(), mention.start)
        elif after:
            reaches = cue.start() >= mention.end and _reaches_back(masked, mention, cue)
        else:
            reaches = cue.end() <= mention.start and _reaches_on(text, masked, mention, cue, kind)
        if reaches is not False:
            said.append((kind if reaches else "hedge", cue))
    kinds = [kind for kind, _ in said]
    if "hearsay" in kinds:
        return Reading.HEARSAY
    if not kinds:
        return Reading.PRESENT
    # "No features suggestive of X" denies it; "possibly no X" does not.
    if kinds[0] == "hedge" or (kinds[-1] == "hedge" and said[-1][1].start() >= mention.start):
        return Reading.UNCERTAIN
    if kinds.count("negation") > 1 and said[-1][1].start() >= mention.start and not _OR.search(masked):
        return Reading.UNCERTAIN
    start = max((stop.start() for stop in _STOP.finditer(masked, 0, mention.start)), default=0)
    end = stop.start() if (stop := _STOP.search(masked, mention.end)) else len(masked)
    return Reading.NEGATED_IN_PART if _ONE_PART.search(masked, start, end) else Reading.NEGATED


def _shared(text: str, cue: re.Match[str], mentions: Sequence[Mention]) -> bool:
    """Whether a term's own first word governs a list too: "no granular layer or parakeratosis"."""
    return any(m.start == cue.start() and re.match(r",? n?or |[或及和、]", text[m.end :]) for m in mentions)


def _reaches_on(text: str, masked: str, mention: Mention, cue: re.Match[str], kind: str) -> bool | None:
    """Whether a cue governs a later mention. None if the sentence can be read both ways."""
    between = _ASIDE.sub("", masked[cue.end() : mention.start]).lstrip(": ")
    if cue[0] in ("non", "非"):
        return between in ("", "-")
    if ")" in between or _STOP.search(between) or _VERB.search(between):
        return False
    *earlier, own = _SEPARATOR.split(between)
    if _NEW_PHRASE.search(own) and (earlier or _NEW_PHRASE.split(own)[0].strip()):
        return False
    if attached := _ATTACHED.search(own):
        follows_term = _MASK in own[: attached.start()] and not _ASSERTED.match(own, attached.end())
        return None if follows_term else False
    if not earlier:
        return True
    separators = _SEPARATOR.findall(between)
    rest = _STOP.split(masked[mention.end :], maxsplit=1)[0]
    if _OR.search(separators[-1]):
        return True
    if any(map(_ATTACHED.search, earlier[1:])) or any(map(_ASSERTED.match, earlier[1:])):
        return False
    list_goes_on = re.split(rf"{_VERBS}|\b(?:no|not|without|with|and)\b|[无未伴]", rest, maxsplit=1)[0]
    in_chinese = not cue[0].isascii()
    ends_in_or = bool(
        _OR.search(list_goes_on.split(",")[0] if in_chinese and len(earlier) > 1 else list_goes_on)
    )
    if _ASSERTED.match(own + text[mention.start : mention.end]):
        return ends_in_or and not in_chinese and not _AND.search(separators[-1])
    has_comma = any("," in mark for mark in separators)
    if in_chinese:
        if has_comma:
            return None if ends_in_or and "," not in _OR.split(rest)[0] else False
        return not (rest.startswith(("明显", "显著", "可见")) and separators[-1] == "、")
    if ends_in_or:
        return True
    if any(map(_OR.search, separators)):  # the list was closed before this mention
        return False
    before = _STOP.split(masked[: cue.start()])[-1]
    if (verb := _OWN_VERB.match(rest)) and (
        _VERB.search(before) or ":" in verb[0] or (len(earlier) == 1 and (verb["singular"] or has_comma))
    ):
        return False
    if not has_comma:
        return True
    if kind == "hedge" or separators == [", and"]:
        return False
    if _MASK not in before or cue[0].endswith(("for", ":")):
        return True
    # A negation in the middle of a list of findings: "hyperkeratosis, no parakeratosis, acanthosis".
    return False if before.rstrip().endswith(",") else None


def _reaches_back(masked: str, mention: Mention, cue: re.Match[str]) -> bool | None:
    """Whether a cue governs an earlier mention. None if the sentence can be read both ways."""
    whole = _ASIDE.sub("", masked[mention.end : cue.start()])
    between = _LINKING.sub("", whole, count=1)
    link = whole[len(between) :]
    if "," in link and not cue[0].startswith(("待", "可能", "不")) and not cue[0].isascii():
        return False
    if (
        _STOP.search(between)
        or _VERB.search(between)
        or _ATTACHED.search(between)
        or re.search(r"[(:]", between)
    ):
        return False
    separators = _SEPARATOR.findall(between)
    if not separators:
        # In "acanthosis suggesting psoriasis is possible" the cue is about something else.
        other = re.search(r"\b(?:[a-z]+ing|that|without|no|for|to)\b", between)
        return not other and (between.isascii() or len(between.strip(_MASK)) <= 3 or not between.strip(_MASK))
    if _SINGULAR.search(link) and not _OR.search(separators[-1]):
        return False
    if not cue[0][-1].isalpha() or ":" in link or "(" in link:  # a sign or a form's answer is for one item
        return False
    every = bool(_ALL.search(link))
    joined = bool(_AND.search(separators[-1]) or _OR.search(separators[-1]))
    if not cue[0].isascii():
        if "," in between:
            return None if every and between.endswith(_MASK) else False
        return True if every or joined else (None if between.endswith(_MASK) else False)
    if not joined or separators == [", and"]:
        return False
    before = _STOP.split(masked[: mention.start])[-1]
    if verbs := list(_VERB.finditer(before)):
        # "Shows X, and Y and Z are absent": X belongs to the first verb, Y does not.
        return "," in before[verbs[-1].end() :] and not any("," in mark for mark in separators)
    return not _ASSERTED.match(_SEPARATOR.split(before)[-1]) or (None if every else False)
