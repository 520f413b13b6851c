"""--ranks: a job of several ranks behaves as one process."""

import json
import os
import re
import signal
import time

import psutil
import pytest
from harness import DEVICE, HANG_SECONDS, Job, finish, launcher, only_error, read_jsonl, start
from python_stack import token_rows
from terminal import Terminal, screens

ENDLESS = {"train.max_steps": 10**6}
CTRL_C = "\x03"
# As a user has it, without what the other tests tell Open MPI.
PLAIN = {name: None for name in [*os.environ, "OMPI_MCA_pml", "OMPI_MCA_btl"] if name.startswith(("OMPI_", "PRTE_"))}


def train_command(job, overrides=None, ranks=2):
    launcher(ranks)  # Skips on a machine with fewer GPUs.
    return ["peftrun", *job.arguments("train", overrides, ["--ranks", ranks])]


def start_training(job):
    process = start(train_command(job, ENDLESS), PLAIN)
    next(line for line in process.stderr if "step 1/" in line)
    return process


class Processes:
    """mpirun and the ranks under a running command."""

    def __init__(self, command):
        (self.mpirun,) = psutil.Process(command.pid).children()
        self.ranks = self.mpirun.children()
        assert len(self.ranks) == 2

    def have_ended(self):
        def has_ended(process):
            try:
                return process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        return all(map(has_ended, [self.mpirun, *self.ranks]))


def assert_saved(job, output, cause):
    steps = len(read_jsonl(job.output / "metrics.jsonl"))
    assert f"Stopped after step {steps} of 1000000, with a checkpoint saved: {cause}." in output
    assert [path.name for path in (job.output / "checkpoints").iterdir()] == [f"step-{steps}"]


def is_only_our_log(text):
    return all(re.match(r"\[\d\d:\d\d:\d\d\] ", line) for line in text.splitlines())


def test_three_ranks_train_as_under_mpirun_and_drop_the_same_duplicates(tiny_model, tmp_path):
    settings = {"train.batch_size": 4, "data.eval": 2, "data.drop_duplicates": True}
    job = Job(tmp_path, tiny_model, token_rows(8) * 2, settings)
    launcher(3)
    own = job.train(flags=["--ranks", 3], env=PLAIN)
    assert is_only_our_log(own.result.stderr) and "3 ranks" in own.result.stderr
    assert own.result.stderr.count("8 duplicate rows dropped") == 1
    launched = job.train({"data.drop_duplicates": False}, flags=["--ranks", 3], ranks=3)
    assert "8 duplicate rows kept" in launched.result.stderr
    unique = Job(tmp_path / "unique", tiny_model, token_rows(8), settings).train()
    assert own.losses == pytest.approx(unique.losses, abs=1e-4 if DEVICE == "cpu" else 3e-2)


def test_ctrl_c_saves_and_stops_with_the_progress_shown(job):
    terminal = Terminal(train_command(job, ENDLESS), env=PLAIN)
    terminal.wait_for("step 2/")
    processes = Processes(terminal.process)
    terminal.type(CTRL_C)
    output = terminal.finish(75)
    assert processes.have_ended()
    assert_saved(job, output, "SIGINT")
    *during, last = screens(output)
    assert any(row.startswith("step ") for rows in during for row in rows)
    assert is_only_our_log("\n".join(row for row in last if not row.startswith(("Trained", "Training", "Stopped"))))


def test_a_second_ctrl_c_ends_a_run_that_cannot_save(job):
    terminal = Terminal(train_command(job, ENDLESS), env={"PEFTRUN_FAULT": "0:hang:step 2"})
    terminal.wait_for("step 2: hanging")  # Any sooner, the run could still save after step 1.
    processes = Processes(terminal.process)
    terminal.type(CTRL_C)
    terminal.wait_for("got SIGINT")
    terminal.type(CTRL_C)
    terminal.finish(-signal.SIGINT)
    assert processes.have_ended()


def test_ctrl_c_while_loading_ends_the_job(job):
    terminal = Terminal(train_command(job), env={"PEFTRUN_FAULT": "1:hang:load"})
    terminal.wait_for("training data")
    processes = Processes(terminal.process)
    terminal.type(CTRL_C)
    assert "error" not in terminal.finish(-signal.SIGINT)
    assert processes.have_ended()


@pytest.mark.parametrize(
    ("number", "to_all"), [(signal.SIGUSR1, False), (signal.SIGTERM, False), (signal.SIGTERM, True)]
)
def test_a_signal_saves_and_stops(job, number, to_all):
    process = start_training(job)
    processes = Processes(process)
    for target in [processes.mpirun, *processes.ranks, process] if to_all else [process]:
        target.send_signal(number)
    result = finish(process)
    assert result.returncode == 75, result.stderr
    assert_saved(job, result.stdout, number.name)


def test_nothing_outlives_a_killed_command_though_it_was_suspended(job):
    process = start_training(job)
    processes = Processes(process)
    process.send_signal(signal.SIGTSTP)
    os.waitpid(process.pid, os.WUNTRACED)
    process.kill()
    deadline = time.monotonic() + HANG_SECONDS
    while not processes.have_ended():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    finish(process)


def test_a_killed_rank_is_named(job):
    process = start_training(job)
    processes = Processes(process)
    processes.ranks[-1].kill()
    result = finish(process)
    assert result.returncode == 1 and processes.have_ended()
    assert re.match(r"rank \d died of signal 9", only_error(result))


@pytest.mark.parametrize(
    ("overrides", "fault", "code", "cause"),
    [({"adapter.rank": 0}, None, 2, "adapter.rank"), ({}, "1:throw:step 1", 1, "on rank 1")],
)
def test_a_failure_has_its_exit_code_and_only_our_message(job, overrides, fault, code, cause):
    result = finish(start(train_command(job, overrides), {"PEFTRUN_FAULT": fault}))
    assert result.returncode == code and cause in only_error(result)
    assert is_only_our_log(result.stderr), result.stderr


def test_the_ranks_get_stdin_and_arguments_that_mpirun_would_take_for_its_own(chat_model, tmp_path):
    launcher(2)
    (tmp_path / "prompts").write_text("one\ntwo\n")
    command = ["peftrun", "generate", chat_model, f"distributed.device={DEVICE}", "--ranks", 2, "--max-tokens", 1]
    command += ["--system", ":", "--prompts", "/dev/stdin", "--json"]
    result = finish(start(["sh", "-c", 'exec "$@" <prompts', "sh", *command], cwd=tmp_path))
    assert "2 ranks" in result.stderr and len(json.loads(result.stdout)["results"]) == 2, result.stderr


def test_auto_is_one_rank_on_cpus(job):
    assert "1 rank on CPU" in job.call("eval", {"distributed.device": "cpu"}, ["--ranks", "auto"]).stderr


def test_a_count_that_cannot_be_meant_is_refused(job):
    assert "--ranks is 3, but mpirun or srun started this job with 2" in job.refusal(flags=["--ranks", 3], ranks=2)
    assert "'0' is not a count" in job.refusal(flags=["--ranks", 0])
    assert "too many for one host" in job.refusal(flags=["--ranks", 1000])
