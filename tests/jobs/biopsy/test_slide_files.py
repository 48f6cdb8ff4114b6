import json

import numpy as np
import pytest

from pathdist.errors import CaseError
from pathdist_jobs.biopsy.inputs import LAYOUT
from pathdist_storage.readers import slides
from pathdist_storage.results.exports.geojson import Frame, regions_geojson
from pathdist_storage.tables.manifest import read_input
from tests.biopsy_support import write_dicom_slide, write_manifest

RGB = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)


def listed(path, folder):
    cases = read_input(path, LAYOUT).cases
    return {case.image: [file.removeprefix(f"{folder}/") for file in case.files[1:]] for case in cases}


def test_a_vms_slide_has_the_files_that_its_index_names(tmp_path):
    own = ["case1(1,0).jpg", "case1.jpg", "case1.opt", "macro.jpg", "map.jpg"]
    keys = ["ImageFile(1,0)", "ImageFile", "OptimisationFile", "MacroImage", "MapFile"]
    lines = ["[Virtual Microscope Specimen]", *map("{}={}".format, keys, own), "Reference=case10.jpg"]
    (tmp_path / "case1.vms").write_text("\r\n".join(lines))
    for name in [*own, "case10.jpg"]:
        (tmp_path / name).touch()
    assert listed(tmp_path, tmp_path) == {"case1.vms": own, "case10.jpg": []}


def test_a_mirax_slides_folder_holds_no_case(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ["a.mrxs", "a/Data0000.dat", "a/Index.dat", "a/Thumbs.db", "a/preview.jpg", "a2.jpg"]:
        (tmp_path / name).touch()
    index = "[HIERARCHICAL]\nINDEXFILE = Index.dat\n[DATAFILE]\nFILE_COUNT = 1\nFILE_0 = Data0000.dat\n"
    (tmp_path / "a/Slidedat.ini").write_text(index, "utf-8-sig")
    own = ["a/Slidedat.ini", "a/Data0000.dat", "a/Index.dat"]
    assert listed(tmp_path, tmp_path) == {"a.mrxs": own, "a2.jpg": []}


def test_each_dicom_series_is_one_case_however_it_is_named(tmp_path):
    folder = tmp_path / "in"
    write_dicom_slide(folder, RGB)
    write_dicom_slide(folder, RGB, series="1.2.4", patient="P2", names=("1.2.4.1", "IM2", "0"))
    (folder / "README").write_text("not DICOM")
    assert listed(folder, folder) == {"1.2.4.1": ["IM2", "0"], "b.dcm": ["c.dcm", "a.dcm"]}
    assert [case.patient for case in read_input(folder, LAYOUT).cases] == ["P2", "P1"]
    assert listed(folder / "c.dcm", folder) == {"c.dcm": ["a.dcm", "b.dcm"]}
    assert list(listed(write_manifest(tmp_path / "folder.csv", ["image"], [["in"]]), folder)) == [
        "in/1.2.4.1",
        "in/b.dcm",
    ]
    assert listed(write_manifest(tmp_path / "file.csv", ["image"], [["in/0"]]), folder) == {
        "in/0": ["1.2.4.1", "IM2"]
    }
    with slides.open_slide(folder / "0") as slide:
        assert slide.mpp == (1, 1) and np.array_equal(slide.overview(96), RGB)


@pytest.mark.parametrize("keyword", ["TotalPixelMatrixFocalPlanes", "NumberOfOpticalPaths"])
def test_a_dicom_slide_of_several_planes_is_refused_by_name(tmp_path, keyword):
    level, *_ = write_dicom_slide(tmp_path, RGB, **{keyword: 2})
    with pytest.raises(CaseError, match=f"{keyword} is 2"), slides.open_slide(level):
        pass


def test_geojson_states_where_a_scanned_area_starts():
    frame = json.loads(regions_geojson([], np.empty((0, 1)), [], ["a"], Frame((9, 9), offset=(30, 20))))[
        "frame"
    ]
    assert (frame["origin"], frame["offset"]) == ("top left of the scanned area", [30, 20])
