"""Each objective on the device under test, in 16 bits and across a stop, against the CPU's reference kernels."""

import math
import os

import families
import pytest
from harness import DEVICE, GPUS, Job, Run
from objectives import OBJECTIVES, rows_for, settings_for

RANKS = 1 if DEVICE == "cuda" and GPUS < 2 else 2
SIZES = {"hidden_size": 64, "num_hidden_layers": 1, "head_dim": 16}
TRAINING = {"train.batch_size": 4, "train.max_steps": 3, "train.learning_rate": 1e-2, "train.warmup": 0}
# test_curves.py has the other two. On a CPU, test_mixes.py and each objective's own tests cover the same.
OTHERS = [name for name in OBJECTIVES if name not in ("sft", "dpo")]
IS_QUICK = "EMULATOR_GPUS" in os.environ and not os.environ.get("PEFTRUN_TEST_ALL_LOSSES")
pytestmark = pytest.mark.skipif(
    DEVICE == "cpu" and not os.environ.get("PEFTRUN_TEST_ALL_LOSSES"), reason="needs a GPU, or PEFTRUN_TEST_ALL_LOSSES"
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return [families.make_model(tmp_path_factory.mktemp(name), name, **SIZES) for name in ("llama", "qwen3")]


@pytest.fixture(params=OTHERS)
def case(request, models, tmp_path):
    student, teacher = models
    settings = {**TRAINING, **settings_for(request.param, teacher), "adapter.type": "dora"}
    job = Job(tmp_path, student, rows_for(request.param, 4), settings)
    return job, job.train({"distributed.device": "cpu", "distributed.kernels": "reference"})


def test_in_float32_across_a_stop(case, record_property):
    job, expected = case
    job.call("train", {"model.dtype": "float32"}, ["--stop-after", 1], ranks=RANKS, code=75)
    run = Run(job.output, job.call("train", {"model.dtype": "float32"}))
    distance = max(abs(ours - theirs) for ours, theirs in zip(run.losses, expected.losses, strict=True))
    record_property("away from the CPU", f"{distance:.1e}")
    assert distance < 5e-4
    assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=2e-3)


@pytest.mark.skipif(IS_QUICK, reason="needs PEFTRUN_TEST_ALL_LOSSES")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_in_16_bits(case, dtype):
    """Another rounding may draw another token, which makes it another run."""
    job, expected = case
    run = job.train({"model.dtype": dtype}, ranks=RANKS)
    assert all(map(math.isfinite, run.losses + run.column("grad_norm")))
    if not run.column("answer_tokens"):
        assert run.losses[0] == pytest.approx(expected.losses[0], abs=3e-2)
    assert run.column("grad_norm")[0] == pytest.approx(expected.column("grad_norm")[0], rel=0.25)
