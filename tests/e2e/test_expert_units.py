"""Blocks whose experts are gathered in parts: the same results in smaller buffers, and the planner's choice."""

import json

import families
import pytest
import python_stack as stack
from harness import Float32Job, Job, peftrun, write_jsonl
from safetensors.torch import load_file

ROWS = stack.token_rows(12)
TRAINING = {"train.batch_size": 6, "train.learning_rate": 3e-3, "train.warmup": 0, "data.eval": 2}
SPLIT = {"distributed.expert_units": 4, "train.micro_batch_tokens": 30}
GLM_AIR = {
    "model_type": "glm4_moe",
    "hidden_size": 4096,
    "intermediate_size": 10944,
    "num_hidden_layers": 8,
    "num_attention_heads": 96,
    "head_dim": 128,
    "vocab_size": 151552,
    "torch_dtype": "bfloat16",
}


@pytest.fixture(scope="module")
def glm(tmp_path_factory):
    return families.make_model(tmp_path_factory.mktemp("glm"), "glm4_moe")


def plan(job, overrides, *flags):
    return json.loads(job.call("plan", overrides, [*flags, "--json"]).stdout)


def assert_same_run(run, expected):
    assert run.losses == pytest.approx(expected.losses, abs=1e-5)
    assert run.column("eval_loss") == pytest.approx(expected.column("eval_loss"), abs=1e-5)
    assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"adapter.type": "dora", "adapter.dropout": 0.2, "train.gradient_checkpointing": True},
        {"adapter.init": "pissa", "train.router_aux_loss": 0.5, "train.gradient_checkpointing": False},
    ],
    ids=["recomputed", "kept"],
)
def test_parts_train_as_the_whole_and_are_gathered_once_for_all_micro_batches(glm, tmp_path, settings):
    job = Float32Job(tmp_path, glm, ROWS, {**TRAINING, **settings})
    whole, split = job.train(), job.train(SPLIT, ranks=2)
    assert_same_run(split, whole)
    planned = plan(job, SPLIT, "--ranks", 2)
    assert planned["per_step"]["sweeps"] == 1
    # Units that are still in a buffer at the turn are not gathered again.
    assert 0.8 < split.column("gathered_bytes")[0] / planned["per_step"]["gathered_bytes"] <= 1


def test_a_stack_of_adapters_is_saved_whole_and_generates_the_same(glm, tmp_path):
    job = Float32Job(tmp_path, glm, ROWS, TRAINING)
    stacked = {"model.base_adapters": [job.train({"adapter.type": "dora"}).folder], "adapter.targets": ["o_proj"]}
    whole, split = job.train(stacked), job.train({**stacked, **SPLIT})
    ours, theirs = (load_file(run.folder / "adapter_model.safetensors") for run in (split, whole))
    assert ours.keys() == theirs.keys()
    assert max((ours[name] - theirs[name]).abs().max() for name in ours) < 1e-3

    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": row["input_ids"]} for row in ROWS[:3]])
    command = ["generate", whole.folder, "--prompts", prompts, "--max-tokens", 6, "model.dtype=float32"]
    assert peftrun(*command, "distributed.expert_units=4", ranks=2).stdout == peftrun(*command).stdout


def test_bfloat16_keeps_a_sigmoid_router_in_float32(glm, tmp_path):
    job = Job(tmp_path, glm, ROWS, {**TRAINING, "adapter.type": "dora"})
    exact = job.train({"model.dtype": "float32"})
    for settings in [SPLIT, {"distributed.kernels": "unfused"}]:
        assert job.train({"model.dtype": "bfloat16", **settings}).losses == pytest.approx(exact.losses, abs=0.05)


def test_the_planner_splits_the_experts_before_it_offloads_and_only_then(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(GLM_AIR))
    settings = {"distributed.device": "auto", "adapter.targets": ["q_proj"], "train.batch_size": 4}
    job = Job(tmp_path, tmp_path / "model", [{"input_ids": [1] * 1024}] * 4, settings)
    roomy, tight = (plan(job, {}, "--ranks", 4, "--memory", memory) for memory in ("80GB", "7GB"))
    assert roomy["settings"]["expert_units"] == 0
    assert tight["fits"]
    assert (tight["settings"]["expert_units"] > 0, tight["settings"]["offload"]) == (True, "none")
    assert tight["parts"]["gather_buffers"] < 0.4 * roomy["parts"]["gather_buffers"]
    whole = plan(job, {"distributed.expert_units": 0, "distributed.offload": "none"}, "--ranks", 4, "--memory", "7GB")
    assert "set distributed.expert_units=auto" in whole["advice"]


def test_a_model_without_experts_refuses_the_setting(job):
    assert "has no experts" in job.refusal({"distributed.expert_units": 2})
