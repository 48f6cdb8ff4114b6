"""`biopsy check`."""

import math
from pathlib import Path

from pathdist.errors import CaseError
from pathdist_jobs.biopsy.inputs import LAYOUT, may_be_slide, read_scales
from pathdist_jobs.biopsy.stages.slides import NO_MPP
from pathdist_jobs.biopsy.terms import has_terms, read_terms
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, check_headers, job, read_manifest
from pathdist_storage.readers import dicom_slides, pictures, slides
from pathdist_storage.sources.locations import is_remote, open_file
from pathdist_storage.tables.manifest import Case


@job
def check(
    executor: Executor,
    record: RunRecord,
    input: StrPath,
    out: StrPath | None = None,
    *,
    vocabulary: StrPath | None = None,
) -> Dataset:
    """List what a run would refuse, and why, reading only the manifest and the images' headers.

    Parameters
    ----------
    input : path or s3:// URL
        A manifest, a folder, an image or a slide.
    $out
    vocabulary : path or str, optional
        A table of terms and their spellings, or breast, colorectal, gastric, prostate or skin. By default,
        skin, or any terms that ``labels`` names.
    $options

    Returns
    -------
    xarray.Dataset
        ``status`` and ``reason``, each (image,).

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import biopsy
    >>> set(biopsy.check("pathdist-demo/biopsy/train.csv")["status"].values)
    {'ok'}
    """

    def inspect(case: Case) -> None:
        location = case.files[0]
        if is_remote(location) and _needs_opening_as_slide(case):
            record.note("Slides and TIFFs on S3 were only found, not opened: that would download them whole.")
            return
        if may_be_slide(case) and not is_remote(location):
            if slides.is_slide(Path(location)):
                with slides.open_slide(Path(location)) as slide:
                    if math.isnan(slide.mpp[0]) and case.key not in scales:
                        raise CaseError(NO_MPP)
                return
            slides.picture_mpp(Path(location))
        with open_file(location) as file:
            pictures.inspect_image(file)
            file.seek(0)
            pictures.inspect_colours(file)

    manifest = read_manifest(executor, input, LAYOUT)
    scales = read_scales(manifest)
    if has_terms(manifest):
        read_terms(executor, record, manifest, vocabulary)
    return check_headers(executor, record, manifest, inspect)


def _needs_opening_as_slide(case: Case) -> bool:
    if dicom_slides.may_be_dicom(case.files[0]):
        return dicom_slides.slide_member(case.files[0]) is not None
    return may_be_slide(case)
