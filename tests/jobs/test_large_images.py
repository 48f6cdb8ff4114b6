import importlib

import nibabel
import numpy as np
import pytest
import tifffile

from pathdist.errors import CaseError
from pathdist_jobs.biopsy.stages.features import Fields
from pathdist_jobs.mammo.stages.reading import Input, read_header
from pathdist_jobs.workflow.inputs import read_manifest, resolve_inputs
from pathdist_jobs.workflow.running import job
from pathdist_storage.sources import large, locations
from pathdist_storage.sources.source import Source, hash_files

READERS = {
    "biopsy": lambda source: next(Fields(source).read())[0].shape[:2],
    "mammogram": lambda source: Input(source, None, 0.1).decode()[0].pixels.shape,
    "mammogram's header": lambda source: tuple(read_header.compute(Input(source, None, 0.1)).size[::-1]),
}


def source_of(path, digest):
    return Source(digest, (str(path),), (locations.file_state(str(path)).version,), path.stat().st_size)


@pytest.mark.parametrize("reader", READERS)
def test_an_image_past_the_pixel_limit_is_refused_unread(tmp_path, monkeypatch, reader):
    tifffile.imwrite(path := tmp_path / "sparse.tif", shape=(11_000, 11_000), dtype="u2")
    monkeypatch.setattr(locations, "read_file", lambda _: pytest.fail("the whole file was read"))
    with pytest.raises(CaseError, match="11000 x 11000 pixels is over the limit"):
        READERS[reader](source_of(path, "unread"))


@pytest.mark.parametrize("reader", READERS)
def test_a_large_file_within_the_limit_is_read(tmp_path, monkeypatch, reader):
    tifffile.imwrite(path := tmp_path / "image.tif", np.arange(600, dtype="u2").reshape(20, 30))
    monkeypatch.setattr(large, "LARGE_BYTES", 0)
    assert READERS[reader](source_of(path, *hash_files([str(path)]))) == (20, 30)


@job
def resolve(executor, record, manifest, task):
    layout = importlib.import_module(f"pathdist_jobs.{task}.inputs").LAYOUT
    return resolve_inputs(executor, record, read_manifest(executor, manifest, layout), masks=True).cases


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


@pytest.mark.parametrize(
    ("task", "name", "reason"),
    [
        ("biopsy", "huge.tif", "11000 x 11000 pixels is over the limit"),
        ("biopsy", "huge.jpg", "5.0 GiB; the limit is 4"),
        ("mammo", "huge.tif", "11000 x 11000 pixels is over the limit"),
        ("organs", "huge.nii", "1000 x 1000 x 1000 voxels is over the limit"),
    ],
)
def test_an_image_or_mask_past_a_limit_is_not_even_hashed(options, tmp_path, monkeypatch, task, name, reason):
    header = nibabel.Nifti1Image(np.broadcast_to(np.uint8(0), (1000,) * 3), np.eye(4)).header
    sparse(tmp_path / "huge.nii", 10**9, header.binaryblock)
    sparse(tmp_path / "huge.jpg", 5 * 2**30)
    tifffile.imwrite(tmp_path / "huge.tif", shape=(11_000, 11_000), dtype="u2")
    tifffile.imwrite(tmp_path / "small.tif", np.zeros((8, 8), "u2"))
    (tmp_path / "list.csv").write_text(f"image,mask\n{name},\nsmall.tif,{name}\n")
    hashed = []
    monkeypatch.setattr(
        "pathdist_jobs.runtime.hashing.hash_files", lambda files: hashed.extend(files) or hash_files(files)
    )
    huge, small = resolve(tmp_path / "list.csv", task, **options)
    assert reason in huge.source.problem and reason in small.mask.problem
    assert hashed == [str(tmp_path / "small.tif")] and small.source.digest


def test_a_slide_has_no_limit(options, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "slide.tif", shape=(11_000, 11_000, 3), dtype="u1", tile=(512, 512))
    monkeypatch.setattr("pathdist_storage.sources.source.MAX_READ_BYTES", 2**20)
    (slide,) = resolve(tmp_path / "slide.tif", "biopsy", **options)
    assert slide.source.digest and not slide.source.problem
