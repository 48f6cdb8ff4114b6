"""Finding a slide's tissue, and choosing the fields to read."""

from typing import NamedTuple

import numpy as np

from pathdist import biopsy
from pathdist.biopsy.pixels import preview
from pathdist.biopsy.settings import DESCRIPTION_VERSION
from pathdist.errors import CaseError, SkippedCase
from pathdist_jobs.biopsy.stages.features import NO_TISSUE, PREVIEW_QUALITY, READERS, FieldBoxes
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.readers import pictures, slides
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result

OVERVIEW_SIDE = 2048
NO_MPP = "no resolution: the slide does not state its microns per pixel; give them in a column 'mpp'"
NO_MODEL_MPP = (
    "no scale: the model does not know the microns per pixel of its training images; "
    "give them with --model-mpp, or train with a column 'mpp'"
)


class Survey(Record):
    size: Array = stored("axis", "int64", "height and width; zeros for a file that is no slide", "pixels")
    origin: Array = stored("axis", "int64", "row and column at which the scanned area starts", "pixels")
    mpp: Array = stored("axis", "float64", "height and width of a pixel, or NaN", "microns")
    tissue: Array = stored("row column", "bool", "where an overview shows tissue")
    thumbnail: bytes = stored("", "bytes", "the whole slide, in JPEG")


@stage("biopsy-slides", (2, DESCRIPTION_VERSION, *READERS), batch=16)
def survey_slide(source: Source) -> Survey:
    with source.on_disk() as path:
        if not slides.is_slide(path):
            mpp, nowhere = np.full(2, slides.picture_mpp(path)), np.zeros(2)
            return Survey(size=nowhere, origin=nowhere, mpp=mpp, tissue=np.zeros((0, 0), bool), thumbnail=b"")
        with slides.open_slide(path) as slide:
            overview = slide.overview(OVERVIEW_SIDE)
    tissue, thumbnail = biopsy.tissue_mask(overview), pictures.encode_jpeg(preview(overview), PREVIEW_QUALITY)
    size, origin, mpp = map(np.array, (slide.size, slide.origin, slide.mpp))
    return Survey(size=size, origin=origin, mpp=mpp, tissue=tissue, thumbnail=thumbnail)


class SurveyedSlide(NamedTuple):
    survey: Result[Survey]
    stated_mpp: float | None


class ChosenFields(FieldBoxes):
    shape: Array = stored("axis", "int32", "height and width at which a field is read", "pixels")


@stage("biopsy-slide-fields", 2, batch=64, limit_s=120)
def choose_fields(slide: SurveyedSlide, *, mpp: float | None, shape: tuple[int, int]) -> ChosenFields:
    survey = slide.survey.load("size", "mpp", "tissue")
    own = np.full(2, slide.stated_mpp) if slide.stated_mpp else survey.mpp
    if np.isnan(own).any():
        raise CaseError(NO_MPP)
    if mpp is None:
        raise CaseError(NO_MODEL_MPP)
    field, read_at = biopsy.fields.field_size(survey.size, own, shape, mpp)
    boxes = biopsy.fields.tissue_fields(survey.tissue, survey.size.tolist(), field)
    if not len(boxes):
        raise SkippedCase(NO_TISSUE)
    return ChosenFields(field_box=boxes, shape=np.array(read_at))
