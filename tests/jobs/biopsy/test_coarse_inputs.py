import numpy as np

from pathdist.simulate import simulate_biopsy
from pathdist_jobs import biopsy
from pathdist_storage.readers.pictures import encode_png
from tests.biopsy_support import write_dicom_slide, write_manifest

TOO_COARSE = "too coarse: enlarged from 2 microns per pixel to the model's 1,"


def field(seed):
    return simulate_biopsy((), shape=(96, 128), rng=np.random.default_rng(seed)).rgb


def test_a_dicom_slide_without_its_full_resolution_is_flagged(trained, tmp_path):
    folder, options = trained
    rgb = np.vstack([np.hstack([field(0), field(1)]), np.hstack([field(2), field(3)])])
    write_dicom_slide(tmp_path / "whole", rgb)
    write_dicom_slide(tmp_path / "without", rgb, series="1.2.4")[0].unlink()
    results = biopsy.annotate(tmp_path, folder / "model", model_mpp=1, **options)
    assert results.status.values.tolist() == ["ok", "flagged"]
    assert results.reason.values[1].startswith(TOO_COARSE)
    assert results.probability.notnull().all()


def test_only_what_is_over_one_and_a_half_times_coarser_is_flagged(trained, tmp_path):
    folder, options = trained
    scales = ["", 0.5, 1.5, 1.6, 2]
    for seed in range(len(scales)):
        (tmp_path / f"{seed}.png").write_bytes(encode_png(field(seed)))
    write_dicom_slide(tmp_path / "slide", field(0))
    rows = [*((f"{seed}.png", mpp) for seed, mpp in enumerate(scales)), ("slide/b.dcm", 2)]
    manifest = write_manifest(tmp_path / "scales.csv", ["image", "mpp"], rows)
    reasons = biopsy.annotate(manifest, folder / "model", model_mpp=1, **options).reason.values
    assert ["too coarse" in reason for reason in reasons] == [False] * 3 + [True] * 3
    assert all(reason.startswith(TOO_COARSE) for reason in reasons[-2:])
