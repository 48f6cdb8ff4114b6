"""From a preset, a TOML file and single changes to a task's settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pathdist.errors import RefusedError
from pathdist.settings import Settings
from pathdist_jobs.runtime.options import StrPath

TaskSettings = TypeVar("TaskSettings", bound=Settings)


def choose_settings(
    presets: Mapping[str, TaskSettings],
    preset: str = "default",
    config: StrPath | None = None,
    changes: Mapping[str, Any] | None = None,
    method: str | None = None,
) -> TaskSettings:
    """Each argument overrides those before it."""
    if preset not in presets:
        raise RefusedError(f"unknown preset {preset!r}; choose from {', '.join(presets)}")
    settings = presets[preset]
    if config:
        try:
            settings = settings.changed(tomllib.loads(Path(config).read_text("utf-8-sig")))
        except OSError as error:
            raise RefusedError(f"{config}: cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise RefusedError(f"{config}: {error}") from None
    return settings.changed({**(changes or {}), **({"method": method} if method else {})})


def several(value: Any) -> list[Any]:
    """Return an argument that may be given once, several times or not at all as a list without repeats."""
    return list(dict.fromkeys(value)) if isinstance(value, list | tuple) else [] if value is None else [value]
