"""Paths as a manifest spells them, which is often as Windows did."""

import os
import re
import unicodedata
from pathlib import Path

from pathdist.errors import RefusedError
from pathdist_storage.sources import locations

_DRIVE_OR_SHARE = re.compile(r"[A-Za-z]:[/\\](?!/)|\\\\")
_PLAIN = re.compile(r"[^./:][^/:]*(/[^./:][^/:]*)*")


class PathResolver:
    """Finds the files that the cells of a manifest in ``folder`` mean."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._found: dict[str, str] = {}
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def locate(self, cell: str) -> str:
        """Return a location, which need not exist. Raise `RefusedError` if the cell cannot be placed."""
        if cell not in self._found:
            path = cell.strip('"')  # Explorer's "Copy as path"
            if os.name != "nt" and _DRIVE_OR_SHARE.match(path):
                path = self._below_our_folder(path)
            path = path.replace("\\", "/")
            # pathlib takes longer over a path than the disk does, and a plain one needs nothing from it.
            plain = _PLAIN.fullmatch(path) and self.folder != "/"
            location = f"{self.folder}/{path}" if plain else locations.locate(path, self.folder)
            known = locations.is_remote(location) or os.path.lexists(location)
            self._found[cell] = location if known else str(self._in_any_case(Path(location)))
        return self._found[cell]

    def _below_our_folder(self, path: str) -> str:
        r"""``D:\study\images\a.jpg`` is ``images/a.jpg`` for a manifest in a folder called ``study``."""
        parts = re.split(r"[/\\]+", path)
        ours = _loose(Path(self.folder).name)
        places = [index for index, part in enumerate(parts[:-1]) if _loose(part) == ours]
        if len(places) != 1:
            raise RefusedError(f"'{path}' is a path on a Windows machine; write it relative to the manifest")
        return "/".join(parts[places[0] + 1 :])

    def _in_any_case(self, path: Path) -> Path:
        """Windows ignores case, and macOS the form of accents. Only a single match is taken."""
        if not os.path.lexists(path.parent):
            path = self._in_any_case(path.parent) / path.name
        if path.parent not in self._listings:
            listing = self._listings[path.parent] = {}
            for _, folders, files in os.walk(path.parent):
                for name in (*folders, *files):
                    listing.setdefault(_loose(name), []).append(name)
                break
        names = self._listings[path.parent].get(_loose(path.name), [])
        return path.with_name(names[0]) if len(names) == 1 else path


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
