"""`organs check`."""

from pathdist_jobs.organs.inputs import LAYOUT, named_classes
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, check_headers, job, read_manifest
from pathdist_storage.readers import masks, scans
from pathdist_storage.tables.manifest import Case


@job
def check(
    executor: Executor,
    record: RunRecord,
    input: StrPath,
    out: StrPath | None = None,
    *,
    classes: StrPath | None = None,
) -> Dataset:
    """List what a run would refuse, and why, reading only the manifest and the headers of scans and masks.

    Parameters
    ----------
    input : path or s3:// URL
        A manifest, a folder or one scan.
    $out
    classes : path, optional
        A table of what the masks' values mean, with the columns ``value``, ``name`` and ``aliases``.
    $options

    Returns
    -------
    xarray.Dataset
        ``status`` and ``reason``, each (image,).

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import organs
    >>> set(organs.check("pathdist-demo/organs/train.csv")["status"].values)
    {'ok'}
    """

    def inspect(case: Case) -> None:
        header = scans.inspect_scan(case.files, case.row["series"])
        if case.row["mask"]:
            masks.inspect_mask(manifest.mask_files(case)[0], header, named)

    named, manifest = named_classes(executor, classes), read_manifest(executor, input, LAYOUT)
    return check_headers(executor, record, manifest, inspect)
