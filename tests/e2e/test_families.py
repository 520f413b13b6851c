"""Every row of the family table against transformers and PEFT."""

import functools
import json

import families
import pytest
import python_stack as stack
import torch
from adapter_variants import TRAINING, merged
from harness import ROOT, edit_json, edit_tensors, finish, only_error, peftrun, rename, start
from harness import Float32Job as Job
from safetensors.torch import load_file

ROWS = stack.token_rows(16)
BATCHES = [ROWS[first : first + 4] for first in range(0, len(ROWS), 4)]
IN_ORDER = {"data.shuffle": False, "train.batch_size": 4, "train.learning_rate": 3e-3, "train.warmup": 0}


@pytest.mark.parametrize(
    ("name", "nearest"), [("glm5_moe", "glm4_moe"), ("kimi_k2", "kimi_linear"), ("LLAMA", "llama")]
)
def test_an_unknown_family_is_told_the_nearest_one_and_how_to_add_it(job, tmp_path, name, nearest):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": name}))
    message = job.refusal({"model.path": tmp_path})
    assert all(part in message for part in [f"'{name}'", f"nearest supported type is '{nearest}'", "docs/extending.md"])


def test_the_manual_lists_every_family():
    manual = (ROOT / "docs/models.md").read_text()
    assert [family for family in families.FAMILIES if f"`{family.removesuffix('_text')}`" not in manual] == []


@pytest.mark.parametrize("family", families.FAMILIES)
def test_logits_match_when_packed_and_when_decoded(tmp_path, family, record_property):
    model = families.make_model(tmp_path / "model", family)
    adapter = families.make_adapter(family, model, tmp_path / "adapter")
    expected = stack.load_adapter(stack.load_base(model, "none"), adapter).eval()
    # Under longrope a prefix's logits depend on the whole length, so that stays short.
    ids = list(range(7, 300, 19 if family == "phi3" else 4))
    (tmp_path / "ids.json").write_text(json.dumps([ids]))
    result = finish(start(["probe_logits", model, adapter, tmp_path / "ids.json", tmp_path / "logits"]))
    assert result.returncode == 0, result.stderr
    ours = load_file(tmp_path / "logits")
    with torch.no_grad():
        theirs = stack.logits(expected, {"input_ids": ids})
    errors = [(ours[name] - theirs).abs().max().item() for name in ("packed/0", "decoded/0")]
    record_property("logits", max(errors))
    assert theirs.std() > 0.1
    assert max(errors) < 1e-4, errors
    peftrun("inspect-adapter", adapter)  # Without the base, no layer that only some blocks have counts as lost.


@pytest.mark.parametrize("family", families.FAMILIES)
def test_training_saving_and_merging_match(tmp_path, family, record_property):
    model = families.make_model(tmp_path / "model", family)
    quantization = (
        "none" if families.has_experts(family) else "nf4"
    )  # bitsandbytes would leave the experts as they are.
    first = families.make_adapter(family, model, tmp_path / "start", quantization)
    # On a CPU, bitsandbytes gives a few scales the second nearest code when it quantizes them again.
    base = functools.partial(stack.load_base, model, quantization, double_quant=False)
    expected = families.keep_gate_and_up_apart(stack.load_adapter(base(), first))
    history = stack.train(expected, BATCHES, 3e-3)

    settings = {"adapter.init_from": first, "model.quantization": quantization, "model.double_quant": False}
    run = Job(tmp_path, model, ROWS, {**IN_ORDER, **settings}).train(ranks=2)
    record_property("curve", max(abs(ours - theirs) for ours, theirs in zip(run.losses, history["loss"], strict=True)))
    assert run.losses == pytest.approx(history["loss"], abs=5e-4)
    assert run.column("grad_norm") == pytest.approx(history["grad_norm"], rel=1e-3)
    stack.assert_same_logits(stack.load_adapter(base(), run.folder), expected, ROWS[:3], 2e-3)
    stack.assert_same_logits(merged(run.folder, quantized=quantization == "nf4"), expected, ROWS[:3], 2e-3)


@pytest.mark.parametrize("family", ["falcon_h1", "gemma2", "gpt_neox", "qwen3_moe", "qwen3_next"])
def test_reference_kernels_and_one_long_example_give_the_same_curve(tmp_path, family):
    model = families.make_model(tmp_path / "model", family, max_position_embeddings=512)
    rows = [*ROWS[:7], {"input_ids": list(range(300))}]  # Several tiles of attention.
    job = Job(tmp_path, model, rows, {**IN_ORDER, "adapter.dropout": 0.1, "train.epochs": 2})
    fast = job.train({"train.gradient_checkpointing": False})
    plain = job.train({"distributed.kernels": "reference", "train.micro_batch_tokens": 40})
    assert fast.losses == pytest.approx(plain.losses, abs=1e-4)
    assert fast.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=1e-3)


@pytest.mark.parametrize("family", ["cohere2", "gemma3_text", "gemma4", "gpt2", "gpt_oss", "mixtral", "qwen3_5"])
def test_ssf_on_every_layer_and_norm_merges(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    settings = {
        "adapter.type": "ssf",
        "adapter.targets": ".*",
        "data.eval": tmp_path / "train.jsonl",
    }
    run = Job(tmp_path, model, ROWS[:8], {**TRAINING, **settings}).train()
    before, after = run.column("eval_loss")
    assert after < before - 0.05
    assert stack.evaluate(merged(run.folder, quantized=True), ROWS[:8]) == pytest.approx(after, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "targets", "saved"),
    [
        ("gpt2", ["attn.c_proj", "wte"], ["c_fc", "ln_1"]),  # A square layer, whose transpose has the same shape.
        ("gemma2", ["embed_tokens", "lm_head", "v_proj"], ["post_feedforward_layernorm"]),
        ("phi", ["fc1"], ["lm_head"]),  # With its bias.
        ("gpt_neox", ["query_key_value", "lm_head"], ["embed_in", "final_layer_norm"]),
    ],
)
def test_embeddings_and_whole_modules_train_and_merge(tmp_path, family, targets, saved):
    model = families.make_model(tmp_path / "model", family)
    base = lambda: stack.load_base(model, "none")  # noqa: E731
    dora = family != "gemma2"
    first = stack.make_adapter(base(), tmp_path / "start", use_dora=dora, target_modules=targets, modules_to_save=saved)
    expected = stack.load_adapter(base(), first)
    history = stack.train(expected, BATCHES, 3e-3)
    settings = {"adapter.init_from": first, "model.quantization": "none", "output.merged": True}
    run = Job(tmp_path, model, ROWS, {**IN_ORDER, **settings}).train()
    assert run.losses == pytest.approx(history["loss"], abs=5e-4)
    stack.assert_same_logits(stack.load_adapter(base(), run.folder), expected, ROWS[:3], 2e-3)
    stack.assert_same_logits(stack.load_merged(run.folder / "merged"), expected, ROWS[:3], 2e-3)


def as_published_gpt2(tensors):
    rename("transformer.", "")(tensors)
    tensors["h.0.attn.bias"] = torch.ones(1, 1, 4, 4)


def as_compiled(tensors):
    for name in list(tensors):
        tensors["_orig_mod." + name] = tensors.pop(name)


OLD_STYLES = {
    "gemma3_text": (
        {
            "rope_theta": 500.0,
            "rope_local_base_freq": 20.0,
            "rope_scaling": {"rope_type": "linear", "factor": 3.0},
            "layer_types": None,
            "sliding_window_pattern": 3,
        },
        None,
    ),
    "gpt_neox": ({"rotary_emb_base": 50, "rotary_pct": 0.4}, rename("embed_out", "lm_head")),
    "phi3": (
        {"rope_theta": 50.0, "partial_rotary_factor": 0.8, "rope_scaling": {"type": "su", **families.LONGROPE}},
        None,
    ),
    "gemma2": ({"rope_theta": 1e4, "layer_types": None, "hidden_act": "silu"}, None),
    "qwen2": ({"layer_types": None}, as_compiled),
    "gpt2": ({}, as_published_gpt2),
}


@pytest.mark.parametrize("family", OLD_STYLES)
def test_other_spellings_of_configs_and_tensors(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    expected = stack.evaluate(stack.load_base(model, "none"), ROWS)
    changes, edit = OLD_STYLES[family]
    edit_json(model / "config.json", rope_parameters=None, **changes)
    if edit:
        edit_tensors(model / "model.safetensors", edit)
    assert Job(tmp_path, model, ROWS, {"model.quantization": "none"}).evaluate()["loss"] == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("family", ["mixtral", "gpt_neox", "gemma3", "qwen3_5"])
def test_a_base_that_was_saved_through_auto_model_loads_and_merges_with_its_head(tmp_path, family):
    model = families.make_model(tmp_path / "model", family, tie_word_embeddings=True)
    base = stack.load_base(model, "none")
    base.base_model.save_pretrained(tmp_path / "decoder")
    job = Job(tmp_path, tmp_path / "decoder", ROWS[:4], {"model.quantization": "none", "output.merged": True})
    run = job.train()
    assert run.losses[0] == pytest.approx(stack.evaluate(base, ROWS[:4]), abs=1e-5)
    assert json.loads((run.folder / "merged/config.json").read_text())["architectures"] == [type(base).__name__]
    if family == "mixtral":
        edit_json(tmp_path / "decoder/config.json", tie_word_embeddings=False)
        assert "it has no head" in job.refusal()


def test_a_neox_adapter_is_read_under_its_old_head_name_and_refused_if_it_was_saved_ungathered(tmp_path):
    model = families.make_model(tmp_path / "model", "gpt_neox")
    adapter = stack.make_adapter(
        stack.load_base(model, "none"), tmp_path / "adapter", target_modules=["query_key_value", "lm_head"]
    )
    expected = stack.load_adapter(stack.load_base(model, "none"), adapter)
    edit_tensors(adapter / "adapter_model.safetensors", rename("lm_head", "embed_out"))
    edit_json(adapter / "adapter_config.json", target_modules=["query_key_value", "embed_out"])
    stack.assert_same_logits(merged(adapter), expected, ROWS[:3], 1e-3)

    name = "base_model.model.gpt_neox.layers.0.attention.query_key_value.lora_B.weight"
    torch.save(
        {**load_file(adapter / "adapter_model.safetensors"), name: torch.empty(0)}, adapter / "adapter_model.bin"
    )
    (adapter / "adapter_model.safetensors").unlink()
    message = only_error(peftrun("merge", adapter, "--output", tmp_path / "out", code=2))
    assert all(part in message for part in [name, "[0]", "[120, 5]", "not gathered"])


def test_gemma_3s_vision_tower_may_hold_idle_updates_and_keeps_its_processor(tmp_path):
    model = families.make_model(tmp_path / "model", "gemma3")
    (model / "preprocessor_config.json").write_text("{}")
    adapter = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "adapter", target_modules=["v_proj"])
    assert "does not read text" in only_error(peftrun("merge", adapter, "--output", tmp_path / "out", code=2))

    def as_after_text_only_training(tensors):
        for name, tensor in tensors.items():
            if "vision" in name and "lora_B" in name:
                tensor.zero_()

    edit_tensors(adapter / "adapter_model.safetensors", as_after_text_only_training)
    stack.assert_same_logits(
        merged(adapter), stack.load_adapter(stack.load_base(model, "none"), adapter), ROWS[:3], 1e-3
    )
    assert (adapter / "float32/preprocessor_config.json").exists()


def test_learned_positions_bound_the_length(tmp_path):
    job = Job(tmp_path, families.make_model(tmp_path / "model", "gpt2"), ROWS)
    assert "only 128 positions" in job.refusal({"data.max_length": 129})
