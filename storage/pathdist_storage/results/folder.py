"""The results folder: whole runs under ``history/``, and links that one rename moves to the newest."""

import contextlib
import datetime
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from pathdist.errors import RefusedError, RunFailedError
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.sources.writing import make_folder, write_durably

VERSION = 1
NAMES = (
    *("results.zarr", "results.csv", "cases.csv", "patients.csv", "calcifications.csv", "labels.csv"),
    *("changes.csv", "metrics.csv", "masks", "exports", "report.html", "run.json"),
)
ABANDONED_AFTER_S = 24 * 3600

_RUN_NAME = re.compile(r"\d{6}-\d{8}T\d{6}\.\d{6}Z")


class ResultsFolder:
    """Runs are ordered by when they started, so a slow run never replaces the results of a later one."""

    def __init__(self, path: StrPath) -> None:
        if "://" in os.fspath(path):
            raise RefusedError(f"{path}: results are written to a folder, not a URL")
        self.path = Path(path)
        self.history = self.path / "history"

    def runs(self) -> list[Path]:
        """Return the finished runs, oldest first."""
        return sorted(run for run in self.history.glob("*") if _RUN_NAME.fullmatch(run.name))

    def latest(self) -> Path | None:
        return next(reversed(self.runs()), None)

    def name_run(self) -> str:
        """Check that a run would destroy nothing here, and name one that starts now."""
        if self.path.exists() and not self.path.is_dir():
            raise RefusedError(f"{self.path} is a file; results need a folder")
        for name in ("latest", *NAMES):
            self._refuse_foreign(name)
        existing = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if not os.access(existing, os.W_OK):
            raise RefusedError(f"{self.path}: results cannot be written here: permission denied")
        latest = self.latest()
        number = int(latest.name[:6]) + 1 if latest else 1  # right even if the clock is set back
        return f"{number:06d}-{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%fZ}"

    def publish(self, run: str, files: Iterable[tuple[str, bytes]]) -> Path:
        """Write a run's files whole, linking those that have not changed, and then show the newest run."""
        draft, before = self.history / f".{run}", self.latest()
        try:
            for name, data in files:
                if not (before and link_if_same(before / name, draft / name, data)):
                    write_durably(draft / name, data)
            draft.rename(self.history / run)
            self._show_latest()
        except OSError as error:
            raise RunFailedError(f"cannot write results to {self.path}: {error.strerror}") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for abandoned in self.drafts():
            with contextlib.suppress(OSError):
                if time.time() - abandoned.stat().st_mtime > ABANDONED_AFTER_S:
                    shutil.rmtree(abandoned)
        return self.history / run

    def drafts(self) -> list[Path]:
        """Return the folders of runs that are being written, or were killed meanwhile."""
        return [draft for draft in self.history.glob(".*") if _RUN_NAME.fullmatch(draft.name[1:])]

    def _show_latest(self) -> None:
        shown = None
        while (newest := self.latest()) and newest != shown:  # another run may publish meanwhile
            self._link_names(newest)
            link = self.path / f".latest-{uuid.uuid4().hex}"
            link.symlink_to(f"history/{newest.name}")
            link.replace(self.path / "latest")
            self._link_names(newest)  # another run may have tidied away a name that led nowhere just now
            shown = newest
        for entry in self.path.iterdir():
            if self._is_ours(entry.name) and not entry.exists():
                entry.unlink(missing_ok=True)

    def _link_names(self, run: Path) -> None:
        for entry in run.glob("[!.]*"):
            self._refuse_foreign(entry.name)
            with contextlib.suppress(FileExistsError):
                (self.path / entry.name).symlink_to(f"latest/{entry.name}")

    def _is_ours(self, name: str) -> bool:
        entry = self.path / name
        return entry.is_symlink() and entry.readlink().parts[0] == (
            "history" if name == "latest" else "latest"
        )

    def _refuse_foreign(self, name: str) -> None:
        if os.path.lexists(self.path / name) and not self._is_ours(name):
            raise RefusedError(
                f"{self.path / name} was not written by pathdist; move it, or name another folder"
            )


def link_if_same(old: Path, new: Path, data: bytes) -> bool:
    """Hard-link ``old`` as ``new`` if it holds ``data``; the bytes decide, as users edit files in place."""
    try:
        if old.stat().st_size != len(data) or old.read_bytes() != data:
            return False
        make_folder(new.parent)
        new.hardlink_to(old)
    except OSError:
        return False
    return True
