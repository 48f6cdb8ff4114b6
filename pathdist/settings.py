"""The one validator, of settings and of arguments. Each rule is declared once, in an annotation."""

import contextlib
import difflib
import functools
import inspect
import itertools
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter, ValidationError

from pathdist.errors import RefusedError

Function = TypeVar("Function", bound=Callable[..., Any])

_STRICT = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
# From pydantic's messages to what follows "must".
_WORDING = {
    r"^\w+ should |^Value error, must | after validation.*": "",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
    r".* not allowed as a Sequence.*|be an instance of Sequence": "be a list",
    "Field required": "have more items",
    "Extra inputs are not permitted": "be left out, as there is no such setting",
}
_KINDS = {"biuf": "numbers", "biu": "integers", "iu": "integers", "b": "booleans"}


class Settings(BaseModel):
    """A frozen group of settings. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise RefusedError("\n".join(_problems(error, f"{type(self).__name__}: "))) from None

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Build from nested values, or refuse with every wrong setting, its rule and its value.

        :meta private:
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise RefusedError("\n".join(_problems(error, ""))) from None

    @classmethod
    def of_estimator(cls, estimator: object) -> Self:
        """Check the parameters of an estimator that has these settings among its keywords.

        :meta private:
        """
        return cls.model_construct(**check_parameters(estimator, cls))

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with some settings changed.

        Parameters
        ----------
        changes
            New values, under dotted keys (``regions.min_pixels``) or in nested mappings.

        Returns
        -------
        Settings
            Of the same class. An unknown key or a wrong value raises `RefusedError`.
        """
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


@dataclass(frozen=True)
class Array:
    """The rule for an array, as in ``Annotated[ArrayLike, Array("rows, 2")]``. By default it is finite."""

    axes: str
    """Axes of one name have one length throughout a call. A last ``...`` stands for any more."""
    kinds: str | None = "biuf"
    """NumPy's letters for the types allowed, or None for any."""
    low: float = -sys.float_info.max
    high: float = sys.float_info.max
    nan: bool = False

    def checked(self, owner: str, name: str, value: Any, lengths: dict[str, int]) -> NDArray[Any]:
        """Return the value as an array, and add its axes to the ``lengths`` known so far."""
        try:
            array = np.asarray(value)
        except ValueError:
            raise RefusedError(f"{owner}: {name} must be an array, got rows of unequal lengths") from None
        array = self._converted(array)
        axes = self.axes.split(", ")
        if array.shape == (0,) and axes[-1].isdigit():  # an empty list of points
            array = array.reshape(0, int(axes[-1]))
        shape = ", ".join(f"{axis}={lengths[axis]}" if axis in lengths else axis for axis in axes)
        named = [axis for axis in axes if axis != "..."]
        fits = array.ndim >= len(named) if "..." in axes else array.ndim == len(named)
        for axis, length in zip(named, array.shape, strict=False):
            fits &= length == (int(axis) if axis.isdigit() else lengths.setdefault(axis, length))
        require(fits, owner, name, f"have shape ({shape})", array.shape)
        if self.kinds and array.size:
            require(array.dtype.kind in self.kinds, owner, name, f"hold {_KINDS[self.kinds]}", array.dtype)
            if array.dtype.kind == "f" or self.low >= 0:
                self._check_range(owner, name, array)
        return array

    def _converted(self, array: NDArray[Any]) -> NDArray[Any]:
        """Take a table of mixed columns for numbers, and whole numbers of any type for integers."""
        with contextlib.suppress(TypeError, ValueError):
            array = array.astype(float) if self.kinds and array.dtype == object else array
        if self.kinds and "i" in self.kinds and array.dtype.kind in set("bf") - set(self.kinds):
            with np.errstate(invalid="ignore"):
                whole = array.astype(np.int64)
            return whole if np.array_equal(whole, array) else array
        return array

    def _check_range(self, owner: str, name: str, array: NDArray[Any]) -> None:
        for extreme in (np.fmin, np.fmax) if self.nan else (np.minimum, np.maximum):
            end = float(extreme.reduce(array, axis=None))
            if not (self.low <= end <= self.high or (self.nan and math.isnan(end))):
                bound = f"below {self.low:g}" if end < self.low else f"above {self.high:g}"
                rule = f"hold nothing {bound}" if math.isfinite(end) else "hold finite numbers"
                require(False, owner, name, rule, end)


def _seeding(value: Any) -> Any:
    try:
        np.random.default_rng(value)
    except (TypeError, ValueError):
        raise ValueError("must be an integer of at least 0, a random generator or None") from None
    return value


RandomState = Annotated[Any, AfterValidator(_seeding)]


def require(holds: object, owner: str, name: str, rule: str, got: object) -> None:
    """Refuse unless a rule holds that no annotation can state."""
    if not holds:
        raise RefusedError(f"{owner}: {name} must {rule}, got {got}")


def check_arguments(function: Function) -> Function:
    """Decorate a function, so that each argument is held to its annotation."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checking(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        return function(**_checked(function.__qualname__, _rules(function), given))

    return checking  # type: ignore[return-value]


def check_parameters(holder: Any, settings: type[Settings] | None = None) -> dict[str, Any]:
    """Hold an object's attributes to its constructor's annotations, or the plain ones to ``settings``."""
    rules = _rules(holder.__class__, settings)
    return _checked(type(holder).__name__, rules, {name: getattr(holder, name) for name in rules})


class Checked:
    """The base of a dataclass whose fields are held to their annotations."""

    def __post_init__(self) -> None:
        vars(self).update(check_parameters(self))


@functools.cache
def _rules(function: Any, settings: type[Settings] | None = None) -> dict[str, Any]:
    """Return each parameter's rule, and whether it may be None."""
    rules = {}
    for name, parameter in inspect.signature(function).parameters.items():
        hint: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
        extras = getattr(hint, "__metadata__", [None])
        if settings and name in settings.model_fields and not any(extras):
            hint = settings.model_fields[name].rebuild_annotation()
        # Wrapped in a tuple, because pydantic takes no configuration for a bare dataclass.
        rule = extras[0] if isinstance(extras[0], Array) else TypeAdapter(tuple[hint], config=_STRICT)
        rules[name] = rule, parameter.default is None
    return rules


def _checked(owner: str, rules: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    lengths: dict[str, int] = {}
    for name, value in given.items():
        rule, optional = rules[name]
        try:
            if value is None and optional:
                values[name] = None
            elif isinstance(rule, Array):
                values[name] = rule.checked(owner, name, value, lengths)
            else:
                (values[name],) = rule.validate_python((_plain(value),))
        except ValidationError as error:
            raise RefusedError("\n".join(_problems(error, f"{owner}: {name}"))) from None
    return values


def _plain(value: Any) -> Any:
    """Let NumPy's and pandas' values pass for Python's, 1e3 for an integer, and any list for a tuple."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return (
        tuple(map(_plain, value))
        if isinstance(value, list | tuple | range | Set | ValuesView | Iterator)
        else value
    )


def _problems(error: Any, prefix: str) -> Iterator[str]:
    """Yield a line for each wrong value. A union fails once for each of its alternatives."""
    for field, failures in itertools.groupby(error.errors(), lambda failure: failure["loc"][:1]):
        first, *others = failures
        name = prefix + "".join(step for step in field if isinstance(step, str))
        if isinstance(nested := first.get("ctx", {}).get("error"), RefusedError):
            yield from _problems(nested.__context__, name and f"{name}.")
            continue
        rule = " or ".join(_worded(one["msg"]) for one in (first, *others) if one["input"] is first["input"])
        yield f"{name or 'settings'} must {rule.replace(' or be ', ' or ')}, got {first['input']!r:.60}"


def _worded(message: str) -> str:
    for pattern, words in _WORDING.items():
        message = re.sub(pattern, words, message)
    return message


def _nearest(key: str, known: Mapping[str, Any]) -> str:
    same_name = [candidate for candidate in known if candidate.endswith(f".{key}")]
    return (same_name or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]
