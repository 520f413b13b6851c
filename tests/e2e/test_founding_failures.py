"""The failures at the seams of sharding, quantization and adapters that peftrun exists to rule out, under mpirun."""

import families
import pytest
import python_stack as stack
import torch
from adapter_variants import TRAINING, merged
from harness import FLOAT32, only_error, peftrun, read_jsonl
from harness import Float32Job as Job
from preferences import DPO, START_LOSS, answer_log_probabilities, reference_log_probabilities, text_pairs
from safetensors.torch import load_file

ROWS = stack.token_rows(8)


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("name", ["qlora", "qdora"])
def test_one_curve_equal_to_pefts_on_nf4_shards_that_ranks_do_not_divide(reference, name, ranks):
    case = reference(name)
    case.check(case.job.train(ranks=ranks))


@pytest.mark.parametrize(("experts", "width", "ranks"), [(8, 33, 2), (8, 33, 3), (3, 8, 3)])
def test_int8_experts_with_dora_train_on_many_ranks_as_on_one_while_some_get_no_token(tmp_path, experts, width, ranks):
    model = families.make_model(tmp_path / "model", "mixtral", num_local_experts=experts, intermediate_size=width)
    rows = [{"input_ids": [7, 8 + row % 2]} for row in range(6)]  # A rank's few tokens cannot reach eight experts.
    settings = {
        "model.quantization": "int8",
        "adapter.type": "dora",
        "train.batch_size": 3,
        "train.gradient_checkpointing": True,
    }
    job = Job(
        tmp_path,
        model,
        rows,
        {**TRAINING, **settings, "train.learning_rate": 1e-3, "data.eval": tmp_path / "train.jsonl"},
    )
    alone, together = job.train(), job.train(ranks=ranks)
    assert together.losses == pytest.approx(alone.losses, abs=1e-4)
    assert together.column("grad_norm") == pytest.approx(alone.column("grad_norm"), rel=1e-3)

    tensors = load_file(together.folder / "adapter_model.safetensors")
    moved = {bool(tensor.any()) for name, tensor in tensors.items() if "experts" in name and "lora_B" in name}
    assert moved == {True, False}
    assert "PEFT cannot load DoRA on experts" in together.result.stderr
    before, after = together.column("eval_loss")
    assert after < before - 0.2
    assert stack.evaluate(merged(together.folder, quantized=True), rows) == pytest.approx(after, abs=1e-4)


def test_dpo_after_sft_on_nf4_shards_has_the_sft_model_as_its_reference_after_a_resume_too(tiny_model, tmp_path):
    pairs = text_pairs(4)
    job = Job(tmp_path, tiny_model, pairs, {**TRAINING, "adapter.type": "dora"})
    sft = job.train({"data.columns": {"completion": "chosen"}}, ranks=2).folder
    base = stack.load_base(tiny_model)
    with torch.no_grad():
        bare = answer_log_probabilities(base, pairs).mean(0).tolist()
        tuned = answer_log_probabilities(stack.load_adapter(base, sft), pairs).mean(0).tolist()
    assert tuned[0] > bare[0] + 1

    for start in [{"adapter.init_from": sft}, {"model.base_adapters": [sft]}]:
        settings = {**DPO, **start, "train.epochs": 4}
        job.call("train", settings, ["--overwrite", "--stop-after", 2], ranks=2, code=75)
        job.call("train", settings, ranks=2)
        lines = read_jsonl(job.output / "metrics.jsonl")
        assert lines[0]["loss"] == pytest.approx(START_LOSS, abs=1e-6)
        assert (lines[0]["reward_chosen"], lines[0]["reward_rejected"]) == (0, 0)
        assert lines[-1]["loss"] < 0.6
        for line in lines:
            assert reference_log_probabilities(line) == pytest.approx(tuned, abs=2e-3)


@pytest.mark.parametrize("ranks", [2, 3])
def test_an_adapter_that_was_saved_ungathered_is_refused_and_ours_never_is(job, tiny_model, tmp_path, ranks):
    run = job.train({**FLOAT32, "train.learning_rate": 1e-2, "data.eval": job.data}, ranks=ranks)
    in_peft = stack.evaluate(stack.load_adapter(stack.load_base(tiny_model), run.folder), ROWS)
    assert in_peft == pytest.approx(run.column("eval_loss")[-1], abs=5e-4)

    tensors = load_file(run.folder / "adapter_model.safetensors")
    name = "base_model.model.model.layers.0.mlp.up_proj.lora_B.weight"
    torch.save({**tensors, name: torch.empty(0)}, run.folder / "adapter_model.bin")
    (run.folder / "adapter_model.safetensors").unlink()
    message = only_error(peftrun("merge", run.folder, "--output", tmp_path / "merged", ranks=ranks, code=2))
    assert all(part in message for part in [name, "[0]", "[76, 16]", "not gathered"])


@pytest.mark.parametrize(
    ("dtype", "quantization", "tolerance"),
    [("float16", "none", 4e-3), ("bfloat16", "none", 3e-2), ("float32", "nf4", 1e-4)],
)
def test_ssf_trains_over_any_base_with_no_extra_setting_and_its_merge_is_the_same_model(
    tmp_path, dtype, quantization, tolerance
):
    model = stack.make_model(tmp_path / "model", dtype=getattr(torch, dtype), attention_bias=quantization == "nf4")
    settings = {"adapter.type": "ssf", "adapter.targets": r".*(_proj|norm)", "model.dtype": dtype}
    settings |= {"model.quantization": quantization, "data.eval": tmp_path / "train.jsonl"}
    job = Job(tmp_path, model, ROWS, {**TRAINING, **settings})
    run = job.train(ranks=2)
    assert "peftrun merge" in run.result.stderr
    before, after = run.column("eval_loss")
    assert before == pytest.approx(job.evaluate()["loss"], abs=tolerance)
    assert after < before - 0.2

    tensors = load_file(run.folder / "adapter_model.safetensors")
    assert all(tensor.std() > 0 for tensor in tensors.values())
    assert {name.split(".")[-2].endswith("_proj") for name in tensors if name.endswith("shift")} == {True}
    result = merged(run.folder, quantized=quantization == "nf4")
    assert (result.config.attention_bias, result.config.mlp_bias) == (True, True)
    assert stack.evaluate(result, ROWS) == pytest.approx(after, abs=tolerance)
    assert stack.evaluate(result, ROWS) == pytest.approx(
        job.evaluate({"model.dtype": "float32"}, adapter=run.folder)["loss"], abs=1e-4
    )
