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


class Survey(Record):
    size: Array = stored("axis", "int64", "height and width; zeros for a TIFF that is no slide", "pixels")
    mpp: Array = stored("axis", "float64", "height and width of a pixel, or NaN", "microns")
    tissue: Array = stored("row column", "bool", "where an overview shows tissue")
    thumbnail: bytes = stored("", "bytes", "the whole slide, in JPEG")


@stage("biopsy-slides", (1, DESCRIPTION_VERSION, *READERS), batch=16)
def survey_slide(source: Source) -> Survey:
    with source.on_disk() as path:
        if not slides.is_slide(path):
            return Survey(size=np.zeros(2), mpp=np.zeros(2), tissue=np.zeros((0, 0), bool), thumbnail=b"")
        with slides.open_slide(path) as slide:
            overview = slide.overview(OVERVIEW_SIDE)
    tissue, thumbnail = biopsy.tissue_mask(overview), pictures.encode_jpeg(preview(overview), PREVIEW_QUALITY)
    return Survey(size=np.array(slide.size), mpp=np.array(slide.mpp), tissue=tissue, thumbnail=thumbnail)


class SurveyedSlide(NamedTuple):
    survey: Result[Survey]
    stated_mpp: float | None


class ChosenFields(FieldBoxes):
    shape: Array = stored("axis", "int32", "height and width at which a field is read", "pixels")


@stage("biopsy-slide-fields", 2, batch=64, limit_s=120)
def choose_fields(slide: SurveyedSlide, *, mpp: float, shape: tuple[int, int]) -> ChosenFields:
    survey = slide.survey.load("size", "mpp", "tissue")
    own = np.full(2, slide.stated_mpp) if slide.stated_mpp else survey.mpp
    if np.isnan(own).any():
        raise CaseError(NO_MPP)
    field = np.rint(np.multiply(shape, mpp) / own).astype(int).clip(1, survey.size)
    boxes = biopsy.fields.tissue_fields(survey.tissue, survey.size.tolist(), field.tolist())
    if not len(boxes):
        raise SkippedCase(NO_TISSUE)
    return ChosenFields(field_box=boxes, shape=np.rint(field * own / mpp).clip(1, shape))
