"""Signals, and ranks that fail, hang or are only slow."""

import os
import shutil
import signal
import sys

import pytest
from harness import ROOT, Job, finish, hub_environment, launcher, only_error, read_jsonl, start
from mock_hub import Fault, MockHub


@pytest.mark.parametrize(("number", "target"), [(signal.SIGUSR1, "mpirun"), (signal.SIGTERM, 1), (signal.SIGINT, 0)])
def test_a_signal_to_any_rank_saves_and_stops_all(job, number, target):
    ranks = 1 if number == signal.SIGINT else 2
    note_pid = ["sh", "-c", 'echo $$ >"$0/pid-${OMPI_COMM_WORLD_RANK:-0}"; exec "$@"', job.folder]
    process = start([*launcher(ranks), *note_pid, "peftrun", *job.arguments("train", {"train.max_steps": 10**6})])
    next(line for line in process.stderr if "step 1/" in line)
    os.kill(process.pid if target == "mpirun" else int((job.folder / f"pid-{target}").read_text()), number)
    result = finish(process)
    assert result.returncode == 75, result.stderr
    steps = len(read_jsonl(job.output / "metrics.jsonl"))
    assert f"Stopped after step {steps} of 1000000, with a checkpoint saved: {number.name}." in result.stdout
    assert [path.name for path in (job.output / "checkpoints").iterdir()] == [f"step-{steps}"]


@pytest.mark.parametrize(("rank", "phase"), [(1, "step 2"), (0, "save")])
def test_a_hung_rank_is_named_with_its_phase(job, rank, phase):
    fault = {"PEFTRUN_FAULT": f"{rank}:hang:{phase}"}
    message = only_error(job.call("train", {"distributed.timeout": "2s"}, ranks=2, code=1, env=fault))
    assert message.startswith(f"{phase}: rank {rank} (")
    assert "has done no work" in message


def test_a_download_that_outlasts_the_timeout_is_no_hang(tiny_model, tmp_path):
    job = Job(tmp_path, "org/tiny", [{"text": "some words"}], {"distributed.timeout": "2s"})
    with MockHub() as hub:
        hub.publish_folder("org/tiny", tiny_model)
        hub.faults.append(Fault("model.safetensors", status=429, headers={"Retry-After": "3"}))
        assert "retry 1" in job.train(ranks=2, env=hub_environment(hub, tmp_path)).result.stderr


@pytest.mark.parametrize(("phase", "advice"), [("load", "shard_over"), ("step 2", "train.micro_batch_tokens")])
def test_out_of_memory_says_what_to_change(job, phase, advice):
    message = only_error(job.call("train", code=1, env={"PEFTRUN_FAULT": f"0:memory:{phase}"}))
    assert message.startswith(f"{phase}: out of memory")
    assert advice in message


def test_ranks_of_different_builds_are_refused(job, tmp_path):
    other = shutil.copy(shutil.which("peftrun"), tmp_path)
    with open(other, "ab") as file:
        file.write(b"\0")
    arguments = job.arguments("train")
    result = finish(start([*launcher(2)[:-1], 1, "peftrun", *arguments, ":", "-n", 1, other, *arguments]))
    assert result.returncode == 2
    assert "its build of peftrun differs from rank 0's" in only_error(result)


def test_the_fault_harness_in_short():
    counts = ["--kills", 4, "--full-disks", 1, "--stops", 1, "--phases", 2, "--objectives", "dpo"]
    result = finish(start([sys.executable, ROOT / "scripts" / "faults" / "one_host.py", *counts]))
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("dpo:\n4 SIGKILLs")
    assert "half written" in result.stdout
