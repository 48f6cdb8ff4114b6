"""The base of every group of settings: each default and range is declared once, as a field."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pathdist.errors import RefusedError


class Settings(BaseModel):
    """A frozen group of settings. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Build from nested values, or refuse with every wrong setting, its rule and its value."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'settings'}: {problem['msg']}, "
                f"got {problem['input']!r}"
                for problem in error.errors()
            ]
            raise RefusedError("\n".join(problems)) from None

    @classmethod
    def of_estimator(cls, estimator: object) -> Self:
        """Check the parameters of an estimator that has these settings as its keywords."""
        return cls.checked({name: getattr(estimator, name) for name in cls.model_fields})

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with ``changes``, whose keys are dotted (``regions.min_pixels``) or nested."""
        values = self.model_dump()
        known = dict(flatten(values))
        for key, value in flatten(changes):
            if key not in known:
                raise RefusedError(f"unknown setting {key!r}; the nearest is {_nearest(key, known)!r}")
            *groups, name = key.split(".")
            group = values
            for level in groups:
                group = group[level]
            group[name] = value
        return self.checked(values)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings under dotted keys."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nearest(key: str, known: Mapping[str, Any]) -> str:
    same_name = [candidate for candidate in known if candidate.endswith(f".{key}")]
    return (same_name or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]
