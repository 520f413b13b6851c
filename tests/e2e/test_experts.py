"""Mixtures of experts: checkpoints, the three adapter layouts, and the routers' auxiliary loss."""

import json

import families
import pytest
import python_stack as stack
import torch
from adapter_variants import TRAINING, merged
from harness import Float32Job as Job
from harness import edit_json, edit_tensors, peftrun, rename
from safetensors.torch import load_file

ROWS = stack.token_rows(8)
PLAIN = {"model.quantization": "none"}
FUSED = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.gate.weight"]


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    return families.make_model(tmp_path_factory.mktemp("mixtral"), "mixtral")


def inspect(adapter, *flags):
    return json.loads(peftrun("inspect-adapter", adapter, "--json", *flags).stdout)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_fused_checkpoints_load(tmp_path, family):
    base = stack.load_base(families.make_model(tmp_path / "model", family, norm_topk_prob=True), "none")
    base.save_pretrained(tmp_path / "fused", save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(tmp_path / "fused/model.safetensors")
    loss = Job(tmp_path, tmp_path / "fused", ROWS, PLAIN).evaluate()["loss"]
    assert loss == pytest.approx(stack.evaluate(base, ROWS), abs=1e-5)


def swap_sides(tensors, experts=5):
    """To the order of PEFT 0.18, in which an expert's B A is the transpose of its update."""
    for name in [name for name in tensors if "experts" in name and "lora_A" in name]:
        a, b = tensors[name], tensors[name.replace("lora_A", "lora_B")]
        rank = len(a) // experts
        tensors[name] = b.reshape(-1, rank, experts).permute(2, 1, 0).reshape(len(a), -1).contiguous()
        tensors[name.replace("lora_A", "lora_B")] = (
            a.reshape(experts, rank, -1).permute(2, 1, 0).reshape(-1, len(a)).contiguous()
        )


@pytest.mark.parametrize(
    ("parameters", "swapped"), [(FUSED, False), (FUSED, True), (FUSED[:1], True), (FUSED[1:2], False)]
)
def test_fused_adapters_merge_and_repair_in_both_orders(mixtral, tmp_path, parameters, swapped):
    settings = {"target_modules": ["q_proj"], "target_parameters": parameters, "rank_pattern": {"gate_up_proj": 2}}
    adapter = stack.make_adapter(stack.load_base(mixtral, "none"), tmp_path / "adapter", use_rslora=True, **settings)
    expected = stack.load_adapter(stack.load_base(mixtral, "none"), adapter)
    if swapped:
        edit_tensors(adapter / "adapter_model.safetensors", swap_sides)
        edit_json(adapter / "adapter_config.json", peft_version="0.18.1")
    stack.assert_same_logits(merged(adapter), expected, ROWS[:3], 1e-3)
    if parameters == FUSED:
        assert inspect(adapter)["peft"]["loads"] != swapped
        assert inspect(adapter, "--base", mixtral, "--repair", tmp_path / "copy")["peft"]["loads"]
        stack.assert_same_logits(
            stack.load_adapter(stack.load_base(mixtral, "none"), tmp_path / "copy"), expected, ROWS[:3], 1e-3
        )


def test_all_linear_spares_the_router_and_rslora_with_dropout_reaches_peft(mixtral, tmp_path):
    settings = {
        "adapter.rslora": True,
        "adapter.rank": 3,
        "adapter.alpha": 4,
        "adapter.dropout": 0.1,
        "data.eval": tmp_path / "train.jsonl",
    }
    job = Job(tmp_path, mixtral, ROWS, {**TRAINING, **PLAIN, **settings})
    run = job.train()
    config = json.loads((run.folder / "adapter_config.json").read_text())
    assert set(config["target_modules"]) == {"q_proj", "k_proj", "v_proj", "o_proj", "w1", "w2", "w3"}
    after = run.column("eval_loss")[-1]
    assert stack.evaluate(stack.load_adapter(stack.load_base(mixtral, "none"), run.folder), ROWS) == pytest.approx(
        after, abs=1e-4
    )
    assert job.train({"adapter.init_from": run.folder}).column("eval_loss")[0] == pytest.approx(after, abs=1e-5)


@pytest.mark.parametrize("router", ["gate", "layers.1.block_sparse_moe.gate"])
def test_a_router_that_is_trained_in_full_reaches_peft(mixtral, tmp_path, router):
    settings = {"adapter.modules_to_save": [router], "data.eval": tmp_path / "train.jsonl"}
    job = Job(tmp_path, mixtral, ROWS, {**TRAINING, **PLAIN, **settings})
    run = job.train()
    after = run.column("eval_loss")[-1]
    loaded = stack.load_adapter(stack.load_base(mixtral, "none"), run.folder)
    assert stack.evaluate(loaded, ROWS) == pytest.approx(after, abs=1e-4)
    assert job.train({"adapter.init_from": run.folder}).column("eval_loss")[0] == pytest.approx(after, abs=1e-5)

    edit_tensors(run.folder / "adapter_model.safetensors", rename(".mlp.gate.", ".block_sparse_moe.gate."))
    assert not inspect(run.folder)["peft"]["loads"]
    assert inspect(run.folder, "--base", mixtral, "--repair", tmp_path / "copy")["peft"]["loads"]


def router_loss(model, rows):
    """transformers' own, for each row alone, weighted by its tokens."""
    losses = [model(input_ids=torch.tensor([row["input_ids"]]), output_router_logits=True).aux_loss for row in rows]
    tokens = [len(row["input_ids"]) for row in rows]
    return sum(loss * count for loss, count in zip(losses, tokens, strict=True)) / sum(tokens)


def test_the_auxiliary_loss_is_transformers_by_example_however_a_step_is_dealt(mixtral, tmp_path):
    start = stack.make_adapter(
        stack.load_base(mixtral, "none"), tmp_path / "start", target_modules=["v_proj"], target_parameters=FUSED[2:]
    )
    expected = stack.load_adapter(stack.load_base(mixtral, "none"), start)
    first = router_loss(expected, ROWS[:4]).item()
    history = stack.train(expected, [ROWS[:4], ROWS[4:]] * 2, 1e-2, extra_loss=lambda *step: 3 * router_loss(*step))
    job = Job(
        tmp_path,
        mixtral,
        ROWS,
        {**TRAINING, **PLAIN, "adapter.init_from": start, "data.shuffle": False, "train.router_aux_loss": 3},
    )
    for run in [
        job.train(),
        job.train({"train.micro_batch_tokens": 8, "train.gradient_checkpointing": True}, ranks=3),
    ]:
        assert run.losses == pytest.approx(history["loss"], abs=5e-4)
        assert run.column("grad_norm") == pytest.approx(history["grad_norm"], rel=1e-3)
        assert run.column("router_aux_loss")[0] == pytest.approx(first, abs=1e-5)
