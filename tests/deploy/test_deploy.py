"""The files in deploy/: each is validated, and its very commands are run on this machine."""

import contextlib
import http.client
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pathdist_jobs import tasks
from tests.cohorts import Cohort
from tests.support import PATHDIST, ROOT, background, free_port, listening, rows_of, wait_until

pytestmark = pytest.mark.slow
DEPLOY, BIN = ROOT / "deploy", Path(sys.executable).parent
PATH = f"{BIN}{os.pathsep}{os.environ['PATH']}"


def need(tool):
    return shutil.which(tool, path=PATH) or pytest.skip(f"needs {tool}")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    cohort = Cohort.write("biopsy", folder, name="archive")
    train = ["biopsy", "train", cohort.manifest, "--model", "skin.model", *cohort.training_options]
    subprocess.run([*PATHDIST, *train, "--store", "training"], cwd=folder, check=True)
    return folder


class Machine:
    """Stands the test's folders and a loopback port in for those that the files name."""

    def __init__(self, folder):
        need("openssl")
        self.folder, self.port = folder, free_port()
        subprocess.run([DEPLOY / "make-certificates.sh", folder / "tls"], check=True, capture_output=True)
        (folder / "dask.yaml").write_text(self.local((DEPLOY / "dask.yaml").read_text()))
        self.environment = os.environ | {"PATH": PATH, "DASK_CONFIG": str(folder / "dask.yaml")}

    def local(self, text):
        text = re.sub(r"tls://[^/:]+:8786", f"tls://127.0.0.1:{self.port}", text)
        text = re.sub(r"(?<![\w/])(/data|/etc/pathdist)\b", str(self.folder), text)
        return text.replace("/opt/pathdist/bin", str(BIN))

    def run(self, words, **environment):
        subprocess.run(
            list(map(self.local, map(str, words))),
            env=self.environment | environment,
            cwd=self.folder,
            check=True,
            timeout=600,
        )

    def start(self, words):
        return background(map(self.local, words), self.folder / "log", env=self.environment)


@pytest.fixture
def machine(data, tmp_path):
    shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    return Machine(tmp_path)


def annotated_everything(folder):
    cases = rows_of(folder / "results/cases.csv")
    return len(cases) == len(rows_of(folder / "archive.csv")) and all(
        case["status"] != "failed" for case in cases
    )


def compose_commands():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    return [shlex.split(services[name]["command"]) for name in ("scheduler", "worker", "annotate")]


def kubernetes_commands():
    _, scheduler, worker, job = (
        item["spec"] for item in yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["items"]
    )
    pods = scheduler, worker, job["jobTemplate"]["spec"]
    return [pod["template"]["spec"]["containers"][0]["command"] for pod in pods]


@pytest.mark.parametrize("commands", [compose_commands, kubernetes_commands])
def test_container_commands_run_and_serve_nothing_outside_tls(machine, commands):
    scheduler, worker, job = commands()
    with machine.start(scheduler) as first, machine.start(worker) as second:
        machine.run(job)
        ports = {port for process in (first, second) for _, port in listening(process)}
        served = []
        for port in ports:
            with (
                contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection,
                contextlib.suppress(OSError, http.client.HTTPException),
            ):
                connection.request("GET", "/health")
                served += [port] * (connection.getresponse().status == 200)
    assert annotated_everything(machine.folder)
    assert machine.port in ports and served == []


def test_the_slurm_script_runs_and_leaves_no_process(machine):
    (machine.folder / "srun").write_text('#!/bin/sh\nexec "$@"\n')
    (machine.folder / "srun").chmod(0o755)
    slurm = {
        "SLURM_JOB_ID": "7",
        "SLURMD_NODENAME": "127.0.0.1",
        "PATH": f"{machine.folder}{os.pathsep}{PATH}",
        "TMPDIR": str(machine.folder),
    }
    command = [
        "bash",
        DEPLOY / "slurm.sh",
        "biopsy",
        "annotate",
        "archive",
        "--model",
        "skin.model",
        "--out",
        "results",
    ]
    with background(
        command, machine.folder / "log", env=machine.environment | slurm, cwd=machine.folder
    ) as job:
        assert job.wait(timeout=600) == 0, (machine.folder / "log").read_text()
        wait_until(lambda: not listening(job), seconds=30)
    assert annotated_everything(machine.folder)
    assert not (machine.folder / "scheduler-7.json").exists()


def test_the_systemd_units_are_valid_and_their_commands_run(machine):
    units = [machine.folder / f"pathdist.{kind}" for kind in ("service", "timer")]
    for unit in units:
        unit.write_text(machine.local((DEPLOY / unit.name).read_text()))
    commands = re.findall(r"^Exec\w+=(.*)", (DEPLOY / "pathdist.service").read_text(), re.MULTILINE)
    for command in commands:
        machine.run(shlex.split(command), DASK_CONFIG="")
    assert len(commands) == 2 and annotated_everything(machine.folder)
    verified = subprocess.run([need("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert (verified.returncode, "pathdist." in verified.stderr) == (0, False), verified.stderr


def test_the_compose_file_is_valid():
    environment = os.environ | {"DATA": "/srv/data", "TLS": "/srv/tls", "GID": "2000"}
    subprocess.run(
        [need("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--quiet"],
        env=environment,
        check=True,
    )


def test_the_kubernetes_objects_fit_their_schemas(tmp_path):
    items = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["items"]
    (tmp_path / "items.yaml").write_text(yaml.safe_dump_all(items))
    subprocess.run([need("kubernetes-validate"), "--strict", tmp_path / "items.yaml"], check=True)


def test_the_scripts_pass_shellcheck():
    subprocess.run([need("shellcheck"), *DEPLOY.glob("*.sh"), ROOT / ".ci/run"], check=True)


@pytest.fixture
def hosts():
    """Two network namespaces that reach each other and nothing else, as command prefixes by address."""
    names = [f"pathdist-{os.getpid()}-{side}" for side in "ab"]
    if subprocess.run([need("ip"), "netns", "add", names[0]]).returncode:
        pytest.skip("needs to make network namespaces")
    try:
        steps = [
            f"netns add {names[1]}",
            f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}",
        ]
        for number, name in enumerate(names, 1):
            steps += [
                f"-n {name} {step}"
                for step in (f"addr add 10.77.0.{number}/24 dev wire", "link set wire up", "link set lo up")
            ]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_every_task_trains_and_annotates_across_two_hosts_with_mutual_tls(hosts, tmp_path):
    machine, (head, node), address = Machine(tmp_path), hosts, "tls://10.77.0.1:8790"
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with (
        machine.start([*head, "dask", "scheduler", "--host", address, *quiet]),
        machine.start([*node, "dask", "worker", address, "--nthreads", "1", "--nworkers", "2", *quiet]),
    ):
        for task in tasks():
            (tmp_path / task).mkdir()
            cohort = Cohort.write(task, tmp_path / task)
            annotate = [task, "annotate", cohort.manifest, "--model", f"{task}/model"]
            train = [task, "train", cohort.manifest, "--model", f"{task}/model", *cohort.training_options]
            for command in (train, [*annotate, "--out", f"{task}/cluster"]):
                machine.run([*head, "pathdist", *command, "--scheduler", address])
            machine.run(
                ["pathdist", *annotate, "--out", f"{task}/laptop", "--store", "other"], DASK_CONFIG=""
            )
            assert rows_of(tmp_path / task / "cluster/results.csv") == rows_of(
                tmp_path / task / "laptop/results.csv"
            )
    log = (tmp_path / "log").read_text()
    assert "tls://10.77.0.2:" in log
    assert cohort.rows[0]["patient"] not in log and Path(cohort.rows[0]["image"]).name not in log
