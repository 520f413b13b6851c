"""output.report_to and output.log_every, with a mock of MLflow for what goes wrong."""

import base64
import re
import shutil
import sys

import pytest
import yaml
from harness import DEVICE, only_error, read_jsonl, write_jsonl
from mock_mlflow import MockMlflow, without_trackers

MLFLOW = {"output.report_to": ["mlflow"], "train.max_steps": 6, "data.eval": 2, "output.save_every": 2}


@pytest.fixture
def server():
    mock = MockMlflow()
    yield mock
    mock.close()


def aimed_at(server, login="", **variables):
    return without_trackers() | {"MLFLOW_TRACKING_URI": f"http://{login}{server.host}"} | variables


def assert_has_each_step_once(run, folder):
    lines = read_jsonl(folder / "metrics.jsonl")
    for key, field in {"train/loss": "loss", "eval/loss": "eval_loss"}.items():
        logged = [metric for metric in run["metrics"] if metric["key"] == key]
        assert [metric["step"] for metric in logged] == [line["step"] for line in lines if field in line]
        assert [metric["value"] for metric in logged] == pytest.approx([line[field] for line in lines if field in line])


def test_a_resumed_run_is_the_same_tracked_run_and_overwrite_starts_another(job, server):
    env = aimed_at(server)
    losses = ["runs/create", "metrics"]  # Each arrives, but peftrun does not hear so.

    def lose_answers(call, arguments):
        return "lose" if losses and losses[0] in (call, *arguments) and losses.pop(0) else None

    server.fate = lose_answers
    job.call("train", MLFLOW, ["--stop-after", 3], env=env, code=75)
    assert [run["status"] for run in server.runs] == ["KILLED"] and not losses
    shutil.rmtree(job.output / "checkpoints" / "step-3")  # As if it was killed after that step.
    job.call("train", MLFLOW | {"output.keep": 3}, env=env, ranks=2)
    (run,) = server.runs
    assert_has_each_step_once(run, job.output)
    assert (run["status"], run["run_name"]) == ("FINISHED", "output")
    assert {"key": "train.max_steps", "value": "6"} in run["params"]
    assert {"key": "resumed.output.keep", "value": "3"} in run["tags"]
    assert not (job.output / "runs").exists()

    job.call("train", MLFLOW, ["--overwrite"], env=env | {"PEFTRUN_FAULT": "0:throw:step 2"}, code=1)
    assert [run["status"] for run in server.runs] == ["FINISHED", "FAILED"]


@pytest.mark.parametrize("fate", ["refuse", "hang"])
def test_a_broken_tracker_costs_one_warning_and_no_step_or_password(job, server, fate):
    server.fate = lambda *_: fate
    env = aimed_at(server, "me:5ecret%2F@", PEFTRUN_TRACKER_WAIT="0.2s")
    result = job.call("train", MLFLOW, env=env)
    assert result.stderr.count("warning: MLflow") == 1

    server.fate = lambda *_: None
    again = job.call("train", MLFLOW, env=env | {"PEFTRUN_TRACKER_WAIT": None})
    assert "already finished" in again.stdout
    (run,) = server.runs
    assert_has_each_step_once(run, job.output)

    login = base64.b64encode(b"me:5ecret/")
    assert server.logins == {f"Basic {login.decode()}"}
    written = [path.read_bytes() for path in job.folder.rglob("*") if path.is_file()]
    written += [text.encode() for text in (result.stdout, result.stderr, again.stderr, str(run))]
    assert not [text for text in written if b"5ecret" in text or login in text]


def test_a_tracker_that_is_not_set_up_is_refused_before_the_model_loads(job, tmp_path):
    def refusal(tracker, **variables):
        return job.refusal({"output.report_to": [tracker]}, env=without_trackers() | variables)

    assert "MLFLOW_TRACKING_URI is not set" in refusal("mlflow")
    message = refusal("mlflow", MLFLOW_TRACKING_URI="postgresql://me:5ecret@127.0.0.1/runs")
    assert "mlflow server" in message and "5ecret" not in message
    # The reference Python has no wandb, and the folder that the client leaves behind must not pass for it.
    (tmp_path / "wandb").mkdir()
    env = without_trackers() | {"PEFTRUN_PYTHON": sys.executable, "WANDB_MODE": "offline"}
    message = only_error(job.call("train", {"output.report_to": "wandb"}, env=env, cwd=tmp_path, code=2))
    assert "No module named 'wandb'" in message and "pip install wandb" in message


def test_another_tools_file_trains_without_a_tracker_that_is_not_set_up(job, tiny_model):
    keys = {
        "model_name_or_path": str(tiny_model),
        "use_peft": True,
        "dataset_name": str(job.data),
        "report_to": "mlflow",
    }
    job.config.write_text(yaml.safe_dump(keys))
    run = job.train({"train.max_steps": 1, "distributed.device": DEVICE}, env=without_trackers())
    assert run.result.stderr.count("going on without MLflow") == 1


def test_log_every_sets_the_lines_and_not_the_metrics(job):
    run = job.train({"train.max_steps": 8, "output.log_every": 3, "output.report_to": []})
    assert re.findall(r"\] step (\d)/8", run.result.stderr) == ["1", "3", "6", "8"]
    assert len(run.losses) == 8 and not (run.folder / "runs").exists()


def test_each_trial_of_a_sweep_is_a_tracked_run_with_its_scores(job, server):
    scoring = {"eval.scorers": [{"regex": "^"}], "eval.max_tokens": 2, "train.warmup": 0}
    settings = MLFLOW | scoring | {"sweep.train.learning_rate": [1e-3, 1e30], "data.train": job.folder / "rows.jsonl"}
    write_jsonl(settings["data.train"], [{"prompt": f"{i}:", "completion": "a"} for i in range(8)])
    job.call("sweep", settings, env=aimed_at(server))
    good, diverged = sorted(server.runs, key=lambda run: run["run_name"])
    assert (good["run_name"], good["status"], diverged["status"]) == ("output/trial-1", "FINISHED", "FAILED")
    assert_has_each_step_once(good, job.output / "trial-1")
    assert [(m["step"], m["value"]) for m in good["metrics"] if m["key"] == "eval/regex"] == [(0, 1), (6, 1)]
    assert {"key": "train.learning_rate", "value": "0.001"} in good["params"]
