"""The emulator catches faults that are planted in a real job's calls."""

import re

import pytest
import python_stack as stack
from emulation import FAULT, emulator
from harness import Job, finish, launcher, start


@pytest.fixture
def job(tiny_model, tmp_path):
    return Job(tmp_path, tiny_model, stack.token_rows(4), {"distributed.offload": "both"})


def report(job, **options):
    return re.search(r"^emulator: (.*)", job.call("train", code=FAULT, **options).stderr, re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("fault", "order"), [("compute-does-not-wait", "late"), ("transfer-does-not-wait", "late-compute")]
)
def test_a_dropped_stream_wait_is_caught_by_a_late_order(job, fault, order):
    job.train(ranks=2, env=emulator(fault=fault, order="early"))
    result = finish(start([*launcher(2), "peftrun", "train", job.config], emulator(fault=fault, order=order)))
    assert result.returncode in (1, FAULT)
    assert re.search("emulator: out-of-bounds|the loss is -?nan", result.stderr), result.stderr


def test_a_write_past_a_tensors_end_is_caught(job):
    message = report(job, env=emulator(fault="overrun"))
    assert re.fullmatch(
        r"out-of-bounds write of \d+ bytes at .* in global memory, in block .*FillFunctor<double>.*", message
    )


def test_a_mismatched_collective_is_caught(job):
    message = report(job, ranks=2, env=emulator(fault="skipped-collective"))
    assert message.startswith("mismatched collective")
    assert set(re.findall(r"nccl\w+", message)) == {"ncclReduceScatter", "ncclAllGather"}


def test_a_misspelt_fault_is_refused(job):
    assert "names none of the faults" in report(job, env=emulator(fault="overun"))


def test_a_call_that_the_emulator_lacks_is_named(job):
    assert report(job, env=emulator(fault="unknown-call", dry=True)).startswith(
        "cudaStreamBeginCapture is not emulated"
    )
