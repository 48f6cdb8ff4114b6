"""The names of drawn structures, and which class each one means."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pathdist.errors import CaseError

ClassNames = Mapping[int, Sequence[str]]
"""For each value: its name, then any aliases."""

_SIDES = {
    **dict.fromkeys(("l", "lt", "left", "左"), "left"),
    **dict.fromkeys(("r", "rt", "right", "右"), "right"),
}
# SNOMED CT's codes, and the SNOMED RT codes that older files have.
_CODED_SIDES = {"7771000": "left", "G-A101": "left", "24028007": "right", "G-A100": "right"}
# What editors call a segment, and code it as, until someone says what it is.
_PLACEHOLDER = re.compile(r"(segment(ation)?|label|tissue)?\d*")


class StructureName(NamedTuple):
    """A structure's label, and the organ and side that the file gives it in codes, if any."""

    label: str
    coded_type: str = ""
    coded_side: str = ""

    @property
    def organ(self) -> str:
        """The label or else the coded type; empty if both are placeholders."""
        given = (self.label, self.coded_type)
        return next((name for name in given if not _PLACEHOLDER.fullmatch(name_key(name))), "")


def name_key(name: str) -> str:
    """Return what is the same for ``Parotid_L``, ``Lt parotid`` and ``LeftParotid``."""
    words = _words(name)
    return "".join(
        [*(_SIDES[word] for word in words if word in _SIDES), *(w for w in words if w not in _SIDES)]
    )


def side_of(name: str) -> str:
    """Return "left" or "right" if a name gives one side, and otherwise ""."""
    return _only(_SIDES.get(word) for word in _words(name))


def coded_side(code_values: Iterable[str]) -> str:
    """Return "left" or "right" if these codes give one side, and otherwise ""."""
    return _only(map(_CODED_SIDES.get, code_values))


def class_values(names: Mapping[int, StructureName], classes: ClassNames) -> dict[int, int]:
    """Return the class of each numbered structure that has one. A mask with none is refused."""
    if not classes:
        raise CaseError("its structures have names but no values; give --classes")
    value_of = {name_key(name): value for value, known in classes.items() for name in known}
    values = {}
    for number, name in names.items():
        named_side = side_of(name.organ)
        with_side = name.organ if named_side else f"{name.coded_side} {name.organ}"
        keys = [key for key in map(name_key, (with_side, name.label, name.organ)) if key in value_of]
        if not keys:
            continue
        if named_side and name.coded_side not in ("", named_side):
            raise CaseError(
                f"the structure {name.organ!r} is coded as {name.coded_side}; correct its name or its code"
            )
        values[number] = value_of[keys[0]]
    if not values:
        raise CaseError(
            f"none of its structures ({', '.join(name.label for name in names.values())}) is one of the "
            "classes; add its name to the 'aliases' column of the classes file"
        )
    return values


def _words(name: str) -> list[str]:
    spaced = re.sub(
        r"(?<=[a-z])(?=[A-Z])|^(?=[左右])|(?<=[左右])侧?", " ", unicodedata.normalize("NFKC", name)
    )
    return re.findall(r"[^\W_]+", spaced.casefold())


def _only(sides: Iterable[str | None]) -> str:
    given = {side for side in sides if side}
    return given.pop() if len(given) == 1 else ""
