"""Everyday xarray and pandas calls work on results, however they were opened."""

import importlib
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pathdist_jobs import tasks
from pathdist_storage.results.datasets import read_dataset, zarr_files
from tests.release import fixture
from tests.release.write_fixture import MODELS

TABLES = {"biopsy": "probability", "mammo": "pixel_mm", "organs": "volume_ml"}
WAYS = {
    "returned": lambda returned, _: returned,
    "open_zarr": lambda _, folder: xr.open_zarr(folder / "results/results.zarr"),
    "open_dataset": lambda _, folder: xr.open_dataset(folder / "results/results.zarr", engine="zarr"),
    "released": lambda _, folder: read_dataset(folder / "released.zarr"),
}


@pytest.fixture(scope="module", params=tasks())
def run(request, tmp_path_factory, client):
    task = request.param
    folder = fixture.unpack(tmp_path_factory.mktemp(task)) / task
    shutil.copytree(folder / "results/results.zarr", folder / "released.zarr")
    returned = importlib.import_module(f"pathdist_jobs.{task}").annotate(
        folder / "archive.csv",
        folder / "models" / next(iter(MODELS[task])),
        folder / "results",
        client=client,
        store=folder / "store",
        settle=0,
    )
    return task, returned, folder


@pytest.mark.filterwarnings("ignore:.*dask array with dtype=object")  # older xarray, on loading text
@pytest.mark.parametrize("way", WAYS)
def test_everyday_calls(run, way, tmp_path):
    task, returned, folder = run
    results = WAYS[way](returned, folder)
    table, images = results[TABLES[task]], results["image"].values.tolist()
    across, frame = table.dims[1], table.to_pandas()

    assert table.fillna(0).idxmax(across).values.tolist() == frame.fillna(0).idxmax(axis=1).tolist()
    assert table.fillna(0).idxmax("image").values.tolist() == frame.fillna(0).idxmax().tolist()
    assert results.sel(image=images[-1])["patient"].values == results["patient"].values[-1]
    first = results["image"] == images[0]
    assert results.where(first)["status"].isnull().values.tolist() == (~first).values.tolist()
    assert results.where(first, drop=True)["image"].values.tolist() == images[:1]
    assert results.sortby("patient")["patient"].values.tolist() == sorted(results["patient"].values)
    assert table.to_dataframe().groupby("patient").size().sum() == table.size
    joined = xr.concat([results, results], "image", data_vars="minimal")
    assert joined["image"].values.tolist() == images * 2

    # xarray groups by no label that is in a Dask array, where plain open_zarr puts all but the indexes.
    grouped = (table.load() if way == "open_zarr" else table).groupby("patient").max()
    pd.testing.assert_frame_equal(
        grouped.to_pandas(), frame.groupby(results["patient"].to_series()).max(), check_index_type=False
    )

    for written in (results, results.sel(image=images[:1]), results.where(first, drop=True)[[table.name]]):
        written.to_netcdf(tmp_path / "results.nc")
        xr.testing.assert_equal(xr.load_dataset(tmp_path / "results.nc"), written)


def test_the_summary_is_run_json_as_a_plain_dictionary(run):
    _, returned, folder = run
    written = json.loads((folder / "results/run.json").read_text())
    for results in (
        returned,
        returned.isel(image=[0]),
        returned.compute(),
        pickle.loads(pickle.dumps(returned)),
    ):
        assert json.loads(json.dumps(results.attrs["summary"])) == written
        assert "summary" in results.attrs and results.attrs.get("summary") == written


def test_empty_and_chinese_text_comes_back_as_written(tmp_path):
    texts = {"reason": ("image", np.array(["", "角"], object)), "owner": ("spot", np.array([], object))}
    for name, data in zarr_files(xr.Dataset(texts)).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    opened = xr.open_zarr(tmp_path)
    assert opened["reason"].values.tolist() == ["", "角"]
    assert opened["owner"].dtype == object
