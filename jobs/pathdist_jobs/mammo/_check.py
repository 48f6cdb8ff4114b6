"""`mammo check`."""

from pathdist.mammo.tissue import check_spacing
from pathdist_jobs.mammo.inputs import LAYOUT, read_spacings
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, check_headers, job, read_manifest
from pathdist_storage.readers import mammograms
from pathdist_storage.sources.locations import open_file
from pathdist_storage.tables.manifest import Case
from pathdist_storage.tables.marks import read_marks


@job
def check(
    executor: Executor,
    record: RunRecord,
    input: StrPath,
    out: StrPath | None = None,
    *,
    marks: StrPath | None = None,
    model: StrPath | None = None,
) -> Dataset:
    """List what a run would refuse, and why, from headers alone.

    Parameters
    ----------
    input : path or s3:// URL
        A manifest, a folder or one image.
    $out
    marks : path, optional
        Check these marks too, as for `train`.
    model : path, optional
        Check that this model takes each image's pixel size.
    $options

    Returns
    -------
    xarray.Dataset
        ``status`` and ``reason``, each (image,).

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import mammo
    >>> set(mammo.check("pathdist-demo/mammo/train.csv")["status"].values)
    {'ok'}
    """

    def inspect(case: Case) -> None:
        with open_file(case.files[0]) as file:
            info = mammograms.inspect_mammogram(file, spacings[case.key])
        if opened:
            check_spacing(info.pixel_mm, opened.settings["scan"]["spacing_mm"])
        if marked:
            marked.marks_of(case, (info.width, info.height), info.pixel_mm)
            marked.table.check()

    opened = record.open_model(model) if model else None
    manifest = read_manifest(executor, input, LAYOUT)
    spacings, marked = read_spacings(manifest), read_marks(manifest, marks) if marks else None
    return check_headers(executor, record, manifest, inspect)
