import pytest

from pathdist_jobs import biopsy
from pathdist_jobs.biopsy.demo import write_cohort
from tests.biopsy_support import SETTINGS


@pytest.fixture(scope="session")
def trained(client, tmp_path_factory):
    """A folder with train.csv, test.csv and a model trained on the first; and options with its store."""
    folder = tmp_path_factory.mktemp("biopsy")
    options = {"client": client, "store": folder / "store", "settle": 0}
    write_cohort(folder, "test", patients=6, seed=2, small=True)
    manifest = write_cohort(folder, "train", patients=24, seed=1, small=True)
    biopsy.train(manifest, folder / "model", settings=SETTINGS, **options)
    return folder, options
