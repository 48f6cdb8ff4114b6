"""Finding where the input of an earlier run lies now, after an archive has moved."""

from collections.abc import Iterable, Iterator, Sequence

from pathdist_jobs.workflow.changes import Decisions
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.readers.slides import companions
from pathdist_storage.sources.locations import is_folder, names_in, normalised
from pathdist_storage.sources.source import hashed_source
from pathdist_storage.store.sightings import folders_above
from pathdist_storage.tables.series import series_among

WITNESSES = 8


def moved_inputs(runs: Iterable[Decisions], theirs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the digest of a folder above one of ``theirs``, and that of an input which now lies there.

    It does if most of a sample of its last run's other images are there, under the same names.
    """
    own = set(map(normalised, theirs))
    folders = {folder for location in own for folder in folders_above(location)}
    last = {run.input: run for run in runs if any(case.digest for case in run.cases.values())}
    for input, run in last.items():
        cases = [case for case in run.cases.values() if case.digest]
        sample = cases[:: len(cases) // WITNESSES + 1]
        for folder in (folder for folder in folders if digest_of(folder) != input):
            at = [(normalised(f"{folder}/{case.image}"), case.digest) for case in sample]
            there = [
                _holds(each, digest) for each, digest in at if own.isdisjoint((each, *folders_above(each)))
            ]
            if sum(there) > len(there) / 2:
                yield digest_of(folder), input


def _holds(location: str, digest: str) -> bool:
    """Tell whether a file, a slide or a folder's series has this digest."""
    try:
        if is_folder(location):
            files = [f"{location}/{name}" for name in sorted(names_in(location))]
            files = [file for file in files if not is_folder(file)]
            groups = [tuple(files), *(series.files for series in series_among(files, None))]
        else:
            groups = [(location, *companions(location))]
    except OSError:
        return False
    return any(hashed_source(files).digest == digest for files in groups)
