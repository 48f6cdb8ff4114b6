"""The store and the images on a real S3 server: SeaweedFS on loopback, if `weed` is on PATH."""

import json
import os
import shutil
import subprocess

import pytest

from pathdist_jobs import tasks
from pathdist_storage.sources import s3
from pathdist_storage.tables.table import csv_bytes
from tests.cohorts import Cohort
from tests.support import background, free_port, listening, rows_of, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    keys = {"accessKey": "test-key", "secretKey": "test-secret"}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{server}.port{kind}": free_port()
        for server in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        "weed",
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",
        "-s3",
        f"-s3.config={folder}/s3.json",
        "-s3.port.iceberg=0",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with background(command, folder / "log", cwd=folder) as server, pytest.MonkeyPatch.context() as patch:
        wait_until(lambda: ("127.0.0.1", ports["s3.port"]) in listening(server))
        master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        subprocess.run(
            ["weed", "shell", master], input=b"s3.bucket.create -name hospital\n", check=True, timeout=120
        )
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ALLOW_HTTP", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", keys["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", keys["secretKey"])
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield s3.bucket("hospital")


@pytest.mark.parametrize("task", tasks())
def test_a_task_runs_with_its_store_and_images_on_s3(bucket, task, tmp_path, shell):
    cohort = Cohort.write(task, tmp_path)
    rows = cohort.rows
    for row in rows:
        bucket.put(f"{task}/{row['image']}", tmp_path / row["image"])
    remote = [row | {"image": f"s3://hospital/{task}/{row['image']}"} for row in rows]
    (tmp_path / "remote.csv").write_bytes(csv_bytes(list(rows[0]), [row.values() for row in remote]))
    store = ["--store", f"s3://hospital/stores/{task}"]
    annotate = ["--model", "model", "--workers", 1, "--json"]

    shell(
        task, "train", cohort.manifest, "--model", "model", *cohort.training_options, "--workers", 1, *store
    )
    shell(task, "check", "remote.csv", *store)
    assert shell(task, "annotate", "remote.csv", *annotate, "--out", "s3", *store).summary["cases"][
        "computed"
    ] == len(rows)
    shell(task, "annotate", cohort.manifest, *annotate, "--out", "disk")

    def answers(out):
        return [
            {k: v for k, v in row.items() if k not in ("image", "mask")}
            for row in rows_of(tmp_path / out / "results.csv")
        ]

    assert answers("s3") == answers("disk") != []

    folder = f"s3://hospital/{task}/{rows[0]['image'].rpartition('/')[0]}"
    status = int("spacing_mm" in rows[0])  # a folder gives such pictures no spacing
    listed = shell(task, "annotate", folder, *annotate, "--out", "folder", *store, status=status)
    assert listed.summary["cases"]["total"] == len(rows)
    shard = next(
        entry["path"] for entry in bucket.list(f"stores/{task}").collect() if entry["path"].endswith(".zip")
    )
    bucket.put(shard, b"damaged")
    assert len(shell("store", "verify", *store, "--json", status=1).summary["damaged"]) == 1
    shell("store", "prune", *store, "--yes")
    assert shell("store", "forget", "remote.csv", "--patient", rows[0]["patient"], *store, "--json").summary[
        "units"
    ]
    assert shell(task, "annotate", "remote.csv", *annotate, "--out", "s3", *store).summary["forgotten"]
