"""The results folder: whole runs under ``history/``, and links that one rename moves to the newest.

A run's files are read-only. A spreadsheet may save a table in place, so the folder shows copies of those.
"""

import contextlib
import datetime
import itertools
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from pathdist.errors import RefusedError, RunFailedError
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.sources.writing import make_folder, write_atomically, write_durably
from pathdist_storage.store.store import OWN_KEY
from pathdist_storage.store.tombstones import FOLDER, Tombstones

FORMAT = "pathdist-results"
VERSION = 2
NAMES = (
    *("results.zarr", "results.csv", "cases.csv", "patients.csv", "calcifications.csv", "labels.csv"),
    *("changes.csv", "metrics.csv", "masks", "exports", "report.html", "run.json"),
)
OWN_NAMES = {
    "biopsy annotate": ("accessions.csv", "lesions.csv", "heatmaps"),
    "biopsy evaluate": ("times.csv", "predictions.csv", "curve.csv", "groups.csv", "accessions.csv"),
    "mammo annotate": ("marks.csv",),
    "mammo evaluate": ("marks.csv", "froc.csv"),
    "organs evaluate": ("scores.csv",),
}
"""What only these commands write. Beside any other, such a file may be the user's."""
ALL_NAMES = tuple(dict.fromkeys(itertools.chain(NAMES, *OWN_NAMES.values())))
COPIES = ".copies"
FORGOTTEN = ".forgotten"
READ_ONLY = 0o440
ABANDONED_AFTER_S = 24 * 3600

RUN_NAME = re.compile(r"\d{6}-\d{8}T\d{6}\.\d{6}Z")


class ResultsFolder:
    """Runs are ordered by when they started, so a slow run never replaces the results of a later one."""

    def __init__(self, path: StrPath) -> None:
        if "://" in os.fspath(path):
            raise RefusedError(f"{path}: results are written to a folder, not a URL")
        self.path = Path(path)
        self.history = self.path / "history"

    def runs(self) -> list[Path]:
        """Return the finished runs, oldest first."""
        return sorted(run for run in self.history.glob("*") if RUN_NAME.fullmatch(run.name))

    def latest(self) -> Path | None:
        return next(reversed(self.runs()), None)

    def name_run(self, command: str) -> str:
        """Check that a run would destroy nothing here, and name one that starts now."""
        for folder in (self.path, self.history):
            if os.path.lexists(folder) and not folder.is_dir():
                raise RefusedError(f"{folder} is a file; results need a folder")
        for name in ("latest", *NAMES, *OWN_NAMES.get(command, ())):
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
                    write_durably(draft / name, data, READ_ONLY)
                if is_table(name):
                    write_durably(draft / COPIES / name, data)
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
        return [draft for draft in self.history.glob(".*") if RUN_NAME.fullmatch(draft.name[1:])]

    def tombstones(self) -> Tombstones:
        """Return who is kept out of these results, whichever store a run uses."""
        names = (file.name for file in self.path.glob(f"{FORGOTTEN}/*"))
        return Tombstones(frozenset(name for name in names if OWN_KEY.fullmatch(f"{FOLDER}/{name}")))

    def remember(self, tombstones: Tombstones) -> None:
        for name in sorted(tombstones.names - self.tombstones().names):
            write_atomically(self.path / FORGOTTEN / name, b"")

    def foreign(self) -> list[Path]:
        """Return what stands in the place of the newest results: the user's, and probably made from them."""
        names = [entry.name for run in self.runs()[-1:] for entry in run.iterdir() if entry.name in ALL_NAMES]
        return [self.path / name for name in ("latest", *sorted(names)) if self._is_foreign(name)]

    def _show_latest(self) -> None:
        shown = None
        while (newest := self.latest()) and newest != shown:  # another run may publish meanwhile
            self._link_names(newest, shown=False)
            self._link("latest", f"history/{newest.name}")
            self._link_names(newest, shown=True)  # another run may have tidied away a name just now
            shown = newest
        for name in ALL_NAMES:
            if self._is_ours(name) and not (self.path / name).exists():
                (self.path / name).unlink(missing_ok=True)
        for run in (run for run in self.runs() if shown and run < shown):
            _drop_copies(run)

    def _link_names(self, run: Path, *, shown: bool) -> None:
        """Until a run is shown, an older one's links stay: it may have no copies for new ones to lead to."""
        for name in (name for name in ALL_NAMES if (run / name).exists()):
            self._refuse_foreign(name)
            if shown or not self._is_ours(name):
                copied = (run / COPIES / name).exists()
                self._link(name, f"latest/{COPIES}/{name}" if copied else f"latest/{name}")

    def _link(self, name: str, target: str) -> None:
        link = self.path / f".{name}-{uuid.uuid4().hex}"
        link.symlink_to(target)
        link.replace(self.path / name)

    def _is_ours(self, name: str) -> bool:
        link = self.path / name
        ours = f"history/{RUN_NAME.pattern}" if name == "latest" else f"latest/({COPIES}/)?{re.escape(name)}"
        return link.is_symlink() and bool(re.fullmatch(ours, str(link.readlink())))

    def _is_foreign(self, name: str) -> bool:
        return os.path.lexists(self.path / name) and not self._is_ours(name)

    def _refuse_foreign(self, name: str) -> None:
        if self._is_foreign(name):
            raise RefusedError(
                f"{self.path / name} was not written by pathdist; move it, or name another folder"
            )


def is_table(name: str) -> bool:
    return name in ALL_NAMES and name.endswith(".csv")


def is_unedited(copy: Path) -> bool:
    """Tell whether a copy of a run's table is still as pathdist wrote it."""
    try:
        return is_table(copy.name) and copy.read_bytes() == (copy.parent.parent / copy.name).read_bytes()
    except FileNotFoundError:
        return False


def _drop_copies(run: Path) -> None:
    """A copy that the user has saved is theirs, and stays."""
    for copy in filter(is_unedited, run.glob(f"{COPIES}/*")):
        copy.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (run / COPIES).rmdir()


def link_if_same(old: Path, new: Path, data: bytes) -> bool:
    """Hard-link ``old`` as ``new`` if it holds ``data``; the bytes decide, as a file can still be edited."""
    try:
        if old.stat().st_size != len(data) or old.read_bytes() != data:
            return False
        make_folder(new.parent)
        old.chmod(old.stat().st_mode & READ_ONLY)
        new.hardlink_to(old)
    except OSError:
        return False
    return True
