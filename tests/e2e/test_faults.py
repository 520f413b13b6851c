"""Signals, and ranks that fail, hang or are only slow."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import ROOT, Job, finish, hub_environment, launcher, needs_the_program_file, only_error, read_jsonl, start
from mock_hub import Fault, MockHub


def start_endless_job(job, ranks, overrides=None, env=None):
    """Returns once the first step is done. Each rank leaves its process id in the job's folder."""
    note_pid = ["sh", "-c", 'echo $$ >"$0/pid-${OMPI_COMM_WORLD_RANK:-0}"; exec "$@"', job.folder]
    arguments = job.arguments("train", {"train.max_steps": 10**6, **(overrides or {})})
    process = start([*launcher(ranks), *note_pid, "peftrun", *arguments], env)
    next(line for line in process.stderr if "step 1/" in line)
    return process


def pid_of(job, rank):
    return int((job.folder / f"pid-{rank}").read_text())


@pytest.mark.parametrize(("number", "target"), [(signal.SIGUSR1, "mpirun"), (signal.SIGTERM, 1), (signal.SIGINT, 0)])
def test_a_signal_to_any_rank_saves_and_stops_all(job, number, target):
    process = start_endless_job(job, ranks=1 if number == signal.SIGINT else 2)
    os.kill(process.pid if target == "mpirun" else pid_of(job, target), number)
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


def test_a_rank_that_stirs_after_the_others_began_to_wait_is_still_named(job):
    process = start_endless_job(job, 2, {"distributed.timeout": "6s"}, {"PEFTRUN_FAULT": "1:hang:step 2"})
    time.sleep(2)
    os.kill(pid_of(job, 1), signal.SIGUSR1)  # Its handler runs, so rank 0's collective is the first to time out.
    message = only_error(finish(process))
    assert message.startswith("step 2: rank 1 (")
    assert "has done no work" in message


@needs_the_program_file
def test_a_merge_onto_a_dead_disk_is_a_hang(job):
    dead_disk = {"LD_PRELOAD": str(Path(shutil.which("peftrun")).with_name("libdead_disk.so"))}
    message = only_error(job.call("train", {"distributed.timeout": "2s", "output.merged": True}, code=1, env=dead_disk))
    assert message.startswith("merge: rank 0 (")
    assert "has done no work" in message
    assert (job.output / "adapter_model.safetensors").exists()
    assert not (job.output / "merged").exists()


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


@needs_the_program_file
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
