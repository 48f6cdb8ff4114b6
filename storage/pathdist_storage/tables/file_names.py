"""Reading an accession, and any part and patient, out of a file's name."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pathdist.errors import RefusedError

MAX_WILDCARDS = 4

_PIECE = re.compile(r"\{[^{}]*\}|\*+|.", re.DOTALL)
_RUN = re.compile(r"\d+|[^\W\d_]+")
_REGEX = {
    # A block, such as A1 or 2b, stands for its part.
    "{part}": r"(?P<part>[^\W\d_]++|\d++)(?:(?<=\D)\d++|(?<=\d)[a-z](?![a-z]))?",
    "{patient}": r"(?P<patient>[^/]+?)",
    "?": "[^/]",
}


class Named(NamedTuple):
    accession: str
    part: str
    patient: str


class NamePattern:
    """A pattern such as ``{accession}-{part}*``, for the names of files of the given ``accessions``."""

    def __init__(self, pattern: str, accessions: Iterable[str]) -> None:
        pieces = _PIECE.findall(pattern.replace("\\", "/"))
        fields = [piece for piece in pieces if piece[0] in "{}"]
        if (
            "{accession}" not in fields
            or len(set(fields)) < len(fields)
            or set(fields) - {"{accession}", *_REGEX}
        ):
            raise RefusedError(
                f"the pattern {pattern!r} needs one {{accession}}, and may have one {{part}} and {{patient}}"
            )
        if sum(piece[0] == "*" for piece in pieces) > MAX_WILDCARDS:
            raise RefusedError(f"the pattern {pattern!r} has more than {MAX_WILDCARDS} of *")
        at = pieces.index("{accession}")
        self._before, self._after = (_compiled(half) for half in (pieces[:at], pieces[at + 1 :]))
        self._folders = pieces.count("/")
        self._known: dict[tuple[int, str], list[str]] = defaultdict(list)
        for accession in accessions:
            for key in enumerate(_keys(accession)):
                self._known[key].append(accession)

    def readings(self, path: str) -> list[Named] | None:
        """Return each accession that a relative path may name, or None if it does not fit the pattern.

        An accession's own hyphens can look like the pattern's, so every cut is tried against those known.
        """
        name = "/".join(unicodedata.normalize("NFC", path).split("/")[-self._folders - 1 :])
        runs, cuts = list(_RUN.finditer(name)), []
        for text in (posixpath.splitext(name)[0], name):
            befores = [
                (run.start(), found)
                for run in runs
                if (found := self._before.fullmatch(text, 0, run.start()))
            ]
            afters = [
                (run.end(), found)
                for run in runs
                if run.end() <= len(text) and (found := self._after.fullmatch(text, run.end()))
            ]
            cuts += [
                (_keys(text[start:end]), before.groupdict() | after.groupdict())
                for start, before in befores
                for end, after in afters
                if start < end
            ]
        for level in range(len(_keys(""))):
            found_at_level: dict[str, Named] = {}
            for keys, fields in cuts:
                for accession in self._known.get((level, keys[level]), ()):
                    found_at_level.setdefault(
                        accession, Named(accession, fields.get("part", ""), fields.get("patient", ""))
                    )
            if found_at_level:
                return list(found_at_level.values())
        return [] if cuts else None


def _compiled(pieces: list[str]) -> re.Pattern[str]:
    regex = "".join("[^/]*?" if piece[0] == "*" else _REGEX.get(piece, re.escape(piece)) for piece in pieces)
    return re.compile(regex, re.IGNORECASE)


def accession_key(accession: str) -> str:
    """Return what is the same for accessions that differ only in case and separators."""
    return _keys(accession)[0]


def _keys(accession: str) -> tuple[str, str, str]:
    """Return ever looser forms: the runs of letters or digits, those without leading zeros, and joined."""
    runs = _RUN.findall(unicodedata.normalize("NFKC", accession).casefold())
    return " ".join(runs), " ".join(run.lstrip("0") or "0" for run in runs), "".join(runs)
