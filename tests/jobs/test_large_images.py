import numpy as np
import pytest
import tifffile

from pathdist.errors import CaseError
from pathdist_jobs.biopsy.stages.features import Fields
from pathdist_jobs.mammo.stages.reading import Input, read_header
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
