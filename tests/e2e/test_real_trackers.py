"""A real MLflow server on loopback, and W&B's real client, offline or aimed at a mock."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from harness import environment, finish, read_jsonl, start
from mock_mlflow import without_trackers
from mock_wandb import MockWandb

PYTHON = os.environ.get("PEFTRUN_TEST_TRACKERS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs scripts/test-trackers")
KEY = "5ecret" + "0" * 34
TAGS = {"train/loss": "loss", "train/grad_norm": "grad_norm", "eval/loss": "eval_loss"}
BOTH = {"output.report_to": ["mlflow", "wandb"], "data.eval": 2, "train.eval_every": 4, "output.save_every": 4}


def wait_until(is_true):
    deadline = time.monotonic() + 300
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def fetch(url):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
    except OSError:
        return None


@pytest.fixture(scope="module")
def mlflow_uri(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(
        [PYTHON, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"],
        cwd=tmp_path_factory.mktemp("mlflow"),
        env=environment(without_trackers() | quiet),
        start_new_session=True,
    )
    try:
        wait_until(lambda: server.poll() is not None or fetch(f"http://127.0.0.1:{port}/health"))
        assert server.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture
def wandb_env(tmp_path):
    homes = {f"WANDB_{kind}_DIR": str(tmp_path / "client") for kind in ("CACHE", "CONFIG", "DATA")}
    client = {"WANDB_MODE": "offline", "WANDB_API_KEY": KEY, "WANDB_ERROR_REPORTING": "false"}
    return without_trackers() | homes | client | {"PEFTRUN_PYTHON": PYTHON, "PEFTRUN_TRACKER_WAIT": "2m"}


@pytest.fixture
def env(wandb_env, mlflow_uri):
    return wandb_env | {"MLFLOW_TRACKING_URI": mlflow_uri, "MLFLOW_DISABLE_TELEMETRY": "true"}


def read(tracker, place, env):
    command = [PYTHON, Path(__file__).with_name("read_trackers.py"), tracker, place]
    return json.loads(subprocess.run(command, env=environment(env), check=True, stdout=subprocess.PIPE).stdout)


def assert_is_the_history(run, folder):
    lines = read_jsonl(folder / "metrics.jsonl")
    for key, field in TAGS.items():
        assert run["metrics"][key] == [[line["step"], line[field]] for line in lines if field in line]


def assert_no_key(folder, result):
    assert KEY not in result.stdout + result.stderr
    assert not [path for path in folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_stop_and_a_kill_leave_one_run_with_each_step_once(job, env):
    project = "it's a test"
    settings = BOTH | {"train.max_steps": 10, "output.project": project, "output.dir": job.folder / "job" / "trial-3"}
    folder = settings["output.dir"]
    job.call("train", settings, ["--stop-after", 2], env=env, code=75)

    killed = start(["peftrun", *job.arguments("train", settings)], env | {"PEFTRUN_FAULT": "0:hang:step 7"})
    wait_until(lambda: read("mlflow", project, env)[0]["metrics"]["train/loss"][-1][0] == 6)
    killed.kill()
    finish(killed)
    wait_until(lambda: [run.get("exit_code") for run in read("wandb", folder, env)] == [1])

    result = job.call("train", settings, env=env)
    assert "resuming from" in result.stderr and "warning: W&B" not in result.stderr
    ((in_mlflow,), (in_wandb,)) = read("mlflow", project, env), read("wandb", folder, env)
    for run in (in_mlflow, in_wandb):
        assert_is_the_history(run, folder)
        assert (run["name"], str(run["settings"]["train.max_steps"])) == ("job/trial-3", "10")
    assert (in_mlflow["status"], in_wandb["exit_code"], in_wandb["group"]) == ("FINISHED", 0, "job")
    assert_no_key(job.folder, result)

    job.call("train", settings | {"train.max_steps": 1}, ["--overwrite"], env=env)
    assert [len(run["metrics"]["train/loss"]) for run in read("mlflow", project, env)] == [10, 1]
    assert len({run["id"] for run in read("wandb", folder, env)}) == 2


def test_wandb_online_gets_each_step_once_though_its_server_was_down_for_a_launch(job, wandb_env):
    settings = BOTH | {"output.report_to": "wandb", "train.max_steps": 8}
    with contextlib.closing(MockWandb()) as server:
        env = wandb_env | {"WANDB_MODE": "online", "WANDB_BASE_URL": server.address}
        job.call("train", settings, ["--stop-after", 5], env=env, code=75)
        shutil.rmtree(job.output / "checkpoints" / "step-5")  # As if it was killed after that step.
        server.is_down = True
        result = job.call("train", settings, env=env | {"PEFTRUN_TRACKER_WAIT": "10s"})
        assert result.stderr.count("warning: W&B") == 1
        server.is_down = False
        job.call("train", settings, env=env)
    (rows,) = server.rows.values()
    metrics = {key: [[row["train/global_step"], row[key]] for row in rows if key in row] for key in TAGS}
    assert_is_the_history({"metrics": metrics}, job.output)
    assert server.exit_codes == [75, 0]
    assert_no_key(job.folder, result)
