import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pytest
import xarray as xr

from pathdist.errors import CaseError
from pathdist_storage.readers.quiet import decoding, ignoring_warnings
from pathdist_storage.readers.scans import read_scan
from pathdist_storage.results.datasets import zarr_files


def test_blocks_that_overlap_in_two_threads_leave_the_filters_and_other_threads_alone():
    before, entered, leave = list(warnings.filters), threading.Event(), threading.Event()

    def read():
        with ignoring_warnings():
            entered.set()
            leave.wait()
            warnings.warn("a patient's name", stacklevel=1)

    with ThreadPoolExecutor(1) as pool:
        try:
            with ignoring_warnings():
                other = pool.submit(read)
                entered.wait()
            with pytest.raises(UserWarning):  # the tests make warnings errors
                warnings.warn("the caller's own", stacklevel=1)
        finally:
            leave.set()
        other.result()
    assert warnings.filters == before


def test_only_warnings_that_start_so_are_ignored():
    with ignoring_warnings("Known"):
        warnings.warn("Known and harmless", stacklevel=1)
        with pytest.raises(UserWarning):
            warnings.warn("New", stacklevel=1)


def test_zarr_is_consolidated_without_a_warning():
    assert b'"kind": "inline"' in zarr_files(xr.Dataset({"score": ("case", [0.5])}))["zarr.json"]


def test_a_decoders_text_is_dropped_and_a_disks_error_is_kept():
    with pytest.raises(CaseError, match=r"^unreadable: the file .*\(KeyError\)"), decoding("the file"):
        raise KeyError("a patient's name")
    with pytest.raises(OSError, match="Input/output"), decoding("the file"):
        raise OSError(5, "Input/output error")


def test_a_nifti_header_is_repaired_silently_and_nibabels_logger_is_left_alone(caplog, monkeypatch):
    handler = logging.NullHandler()
    monkeypatch.setattr(nibabel.imageglobals.logger, "handlers", [handler])
    data = bytearray(nibabel.Nifti1Image(np.ones((2, 3, 4), np.int16), np.eye(4)).to_bytes())
    data[80:84] = np.float32(-1).tobytes()  # pixdim[1], which must be positive
    assert read_scan([bytes(data)]).header.nifti["pixdim"][1] == 1
    assert (caplog.records, nibabel.imageglobals.logger.handlers) == ([], [handler])


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_scikit_learn_can_copy_the_filters_meanwhile(backend):
    from sklearn.utils.parallel import Parallel, delayed

    with ignoring_warnings():
        assert Parallel(2, backend=backend)(delayed(abs)(number) for number in (-1, -2)) == [1, 2]
