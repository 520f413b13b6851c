"""A family of each kind of block on the device under test, against the CPU's reference kernels.

PEFTRUN_TEST_ALL_FAMILIES=1 takes every family.
"""

import json
import math
import os

import families
import pytest
import python_stack as stack
import transformers
from harness import DEVICE, GPUS, Job, peftrun, write_jsonl

KINDS = "apertus beam deepseek_v3 falcon_h1 gemma4 gpt_oss kimi_linear lfm2_moe llama4_text nemotron_h qwen4_exp_text"
FAMILIES = families.FAMILIES if os.environ.get("PEFTRUN_TEST_ALL_FAMILIES") else KINDS.split()
RANKS = min(2, GPUS)
ROWS = stack.token_rows(4, longest=20)
TRAINING = {"train.batch_size": 4, "train.max_steps": 2, "train.learning_rate": 1e-2, "train.warmup": 0}
pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU; test_families.py and test_mixes.py cover a CPU")


@pytest.mark.parametrize("family", FAMILIES)
def test_training_and_generation_follow_the_cpu(tmp_path, family, record_property):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} cannot make this family's tiny model")
    job = Job(tmp_path, families.make_model(tmp_path / "model", family), ROWS, TRAINING)
    expected = job.train({"distributed.device": "cpu", "distributed.kernels": "reference"})
    in_parts = {"distributed.expert_units": 2} if families.has_experts(family) else {}
    run = job.train({"model.dtype": "float32", **in_parts}, ranks=RANKS)
    distance = max(abs(ours - theirs) for ours, theirs in zip(run.losses, expected.losses, strict=True))
    record_property("away from the CPU", f"{distance:.1e}")
    assert distance < 5e-4
    assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=2e-3)

    # Another rounding may choose another expert.
    narrow = job.train({"model.dtype": "bfloat16"})
    assert all(map(math.isfinite, narrow.losses + narrow.column("grad_norm")))
    assert narrow.losses[0] == pytest.approx(expected.losses[0], abs=5e-2)
    assert narrow.column("grad_norm")[0] == pytest.approx(expected.column("grad_norm")[0], rel=0.25)

    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": row["input_ids"]} for row in ROWS[:2]])

    def tokens(device):
        arguments = [expected.folder, f"distributed.device={device}", "model.dtype=float32", "--prompts", prompts]
        output = peftrun("generate", *arguments, "--max-tokens", 4, "--json").stdout
        return [result["token_ids"] for result in json.loads(output)["results"]]

    assert tokens(DEVICE) == tokens("cpu")
