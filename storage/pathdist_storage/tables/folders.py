"""What an input folder holds, less whatever pathdist itself wrote there."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from pathdist.errors import RefusedError
from pathdist_storage.models import model
from pathdist_storage.results import folder as results
from pathdist_storage.sources import locations
from pathdist_storage.sources.locations import Listing, StrPath
from pathdist_storage.store import store

# Formats that hold images. One that a task does not read is listed as a case that failed.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jp2", ".j2k", ".jxl", ".jxr", ".png", ".tif", ".tiff", ".btf", ".tf8", ".bmp", ".gif",
    ".webp", ".avif", ".heic", ".heif", ".pgm", ".ppm", ".pnm", ".ljpeg", ".svs", ".ndpi", ".ndpis", ".scn",
    ".mrxs", ".vms", ".vmu", ".bif", ".svslide", ".czi", ".isyntax", ".i2syntax", ".vsi", ".qptiff", ".kfb",
    ".sdpc", ".mdsx", ".lif", ".nd2", ".oib", ".oir", ".lsm", ".zvi", ".ims", ".nii", ".nii.gz", ".nrrd",
    ".nhdr", ".mha", ".mhd", ".hdr", ".mnc", ".mgh", ".mgz", ".gipl", ".rec", ".dcm.gz",
)  # fmt: skip

_RUN = re.compile(rf"(^|/)history/\.?{results.RUN_NAME.pattern}(/|$)")
_MARKER_BYTES = 2**24


def list_inputs(folder: str, exclude: Iterable[StrPath] = ()) -> Listing:
    """List a folder, passing over those in ``exclude`` and every store, model and results folder."""
    root = os.path.realpath(folder)
    excluded = {real for real in map(os.path.realpath, exclude) if not f"{root}/".startswith(f"{real}/")}
    try:
        listing = locations.list_folder(
            folder, lambda real: real in excluded or (_RUN.search(real) and not _RUN.search(root))
        )
    except OSError as error:
        raise RefusedError(f"{error.filename or folder}: cannot be listed: {error.strerror}") from None
    ours = re.compile("|".join([_RUN.pattern, *_own_files(folder, listing.files)]))
    return listing._replace(files=[name for name in listing.files if not ours.search(name)])


def _own_files(folder: str, names: list[str]) -> Iterator[str]:
    """Yield a pattern for the files of each store, model or results folder that says it is one."""
    result_names = "|".join(map(re.escape, ["latest", *results.ALL_NAMES]))
    kinds = {
        store.FORMAT_FILE: (store.FORMAT, f"({store.OWN_KEY.pattern})"),
        "zarr.json": (model.FORMAT, r"[0-9]+/"),
        "run.json": (results.FORMAT, f"({result_names})(/|$)"),
    }
    listed = set(names)
    for name in filter(lambda name: name.endswith(".json"), names):
        inner, marker = posixpath.split(name)
        if marker in kinds and (marker != "zarr.json" or posixpath.join(inner, model.CHECKSUMS) in listed):
            kind, pattern = kinds[marker]
            if _format_in(f"{folder}/{name}") == kind:
                yield f"^{re.escape(posixpath.join(inner, ''))}{pattern}"


def _format_in(location: str) -> object:
    try:
        with locations.open_file(location) as file:
            written = json.loads(file.read(_MARKER_BYTES))
        return written.get("attributes", written)["format"]
    except (OSError, ValueError, LookupError, AttributeError, TypeError):
        return None
