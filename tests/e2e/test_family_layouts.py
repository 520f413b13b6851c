"""What differs between families in names and files: targets, fused experts, towers and published spellings."""

import json
import re

import families
import peft
import pytest
import python_stack as stack
import torch
import transformers
from adapter_variants import TRAINING, merged
from harness import Float32Job as Job
from harness import edit_json, edit_tensors, only_error, peftrun, rename
from safetensors.torch import load_file

ROWS = stack.token_rows(8)
PLAIN = {**TRAINING, "model.quantization": "none"}


def inspect(adapter, *flags, code=0):
    return json.loads(peftrun("inspect-adapter", adapter, "--json", *flags, code=code).stdout)


def train(folder, model, settings=None):
    """Returns the run, and its last loss on the rows."""
    run = Job(folder, model, ROWS, {**PLAIN, "data.eval": folder / "train.jsonl", **(settings or {})}).train()
    before, after = run.column("eval_loss")
    assert after < before - 0.02
    return run, pytest.approx(after, abs=1e-4)


def loss_in_peft(model, adapter, **options):
    return stack.evaluate(stack.load_adapter(stack.load_base(model, "none", **options), adapter), ROWS)


def adapted_paths(model):
    return {name.split(".lora_")[0] for name, _ in model.named_parameters() if ".lora_" in name}


@pytest.mark.parametrize(
    "family",
    ["deepseek_v3", "qwen2_moe", "qwen3_next", "qwen3_5_moe", "gemma4", "gemma4_text", "gpt_oss", "muse_glimmer"],
)
def test_all_linear_is_pefts_and_has_its_effect_there(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    run, loss = train(tmp_path, model)
    ours = stack.load_adapter(stack.load_base(model, "none"), run.folder)
    config = peft.LoraConfig(target_modules="all-linear", exclude_modules=families.TOWERS)
    assert adapted_paths(ours) == adapted_paths(peft.get_peft_model(stack.load_base(model, "none"), config))
    assert stack.evaluate(ours, ROWS) == loss
    assert inspect(run.folder)["peft"]["loads"]


@pytest.mark.parametrize(
    ("family", "targets", "parameters"),
    [
        ("gpt_oss", [], ["1.mlp.experts.down_proj", "2.mlp.experts.gate_up_proj"]),
        ("gemma4_text", ["down_proj", "v_proj"], ["experts.gate_up_proj"]),
        (
            "qwen3_5_moe",
            ["q_proj", "up_proj"],
            ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.gate.weight"],
        ),
        ("qwen3_next", ["shared_expert.up_proj", "q_proj"], ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]),
        ("llama4_text", ["q_proj"], ["feed_forward.experts.down_proj"]),
        ("mixtral", ["q_proj"], ["mlp.experts.gate_up_proj", "mlp.gate.weight"]),
    ],
)
def test_target_parameters_make_the_tensors_that_peft_would(tmp_path, family, targets, parameters):
    model = families.make_model(tmp_path / "model", family)
    settings = {"adapter.targets": targets, "adapter.target_parameters": parameters, "adapter.rank": 5}
    run, loss = train(tmp_path, model, settings)
    theirs = stack.make_adapter(
        stack.load_base(model, "none"), tmp_path / "theirs", target_modules=targets, target_parameters=parameters
    )

    def shapes(folder):
        return {name: tensor.shape for name, tensor in load_file(folder / "adapter_model.safetensors").items()}

    assert shapes(run.folder) == shapes(theirs)
    assert loss_in_peft(model, run.folder) == loss
    assert stack.evaluate(merged(run.folder), ROWS) == loss


def test_a_chain_on_fused_experts_loads_in_peft_and_dora_on_them_merges(tmp_path):
    model = families.make_model(tmp_path / "model", "gemma4_text")
    experts = {"adapter.target_parameters": families.EXPERT_PARAMETERS["gemma4_text"]}
    first = families.make_adapter("gemma4_text", model, tmp_path / "first")
    run, loss = train(tmp_path / "chain", model, {**experts, "model.base_adapters": [first]})
    assert loss_in_peft(model, run.folder) == loss
    run, loss = train(tmp_path / "dora", model, {**experts, "adapter.type": "dora"})
    assert "PEFT cannot load DoRA on experts" in run.result.stderr
    assert stack.evaluate(merged(run.folder), ROWS) == loss


def test_a_chain_on_routed_experts_without_the_shared_one_loads_in_peft(tmp_path):
    model = families.make_model(tmp_path / "model", "qwen2_moe")
    settings = {"target_modules": [], "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
    first = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "first", **settings)
    run, loss = train(tmp_path, model, {"model.base_adapters": [first], "adapter.targets": ["o_proj"]})
    assert loss_in_peft(model, run.folder) == loss


@pytest.mark.parametrize(
    ("family", "saved"),
    [("qwen3_5", ["model.norm"]), ("qwen3_5_moe", ["norm", "down_proj"]), ("gemma4", ["input_layernorm", "down_proj"])],
)
def test_saved_modules_are_not_confused_with_a_towers_or_with_experts(tmp_path, family, saved):
    model = families.make_model(tmp_path / "model", family)
    run, loss = train(tmp_path, model, {"adapter.targets": ["v_proj", "o_proj"], "adapter.modules_to_save": saved})
    assert loss_in_peft(model, run.folder) == loss
    assert stack.evaluate(merged(run.folder), ROWS) == loss
    assert inspect(run.folder)["ok"]


def test_the_plan_knows_that_bitsandbytes_left_fused_experts_plain(tmp_path):
    model = families.make_model(tmp_path / "model", "gpt_oss", intermediate_size=512)
    stack.load_base(model).save_pretrained(tmp_path / "quantized")

    def planned(folder):
        return json.loads(Job(tmp_path, folder, ROWS, PLAIN).call("plan", flags=["--json"]).stdout)["parts"]["base"]

    assert planned(tmp_path / "quantized") > 0.95 * planned(model)


def test_a_quantized_granites_router_is_found_under_its_stored_name(tmp_path):
    base = stack.load_base(families.make_model(tmp_path / "model", "granitemoe"))
    base.save_pretrained(tmp_path / "quantized")
    loss = Job(tmp_path, tmp_path / "quantized", ROWS).evaluate()["loss"]
    assert loss == pytest.approx(stack.evaluate(base, ROWS), abs=1e-4)


def test_old_pefts_order_is_gpt_oss_own(tmp_path):
    model = families.make_model(tmp_path / "model", "gpt_oss", intermediate_size=40)  # Square, as it is published.
    settings = {"target_modules": [], "target_parameters": ["mlp.experts.down_proj"]}
    adapter = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "adapter", **settings)
    expected = stack.load_adapter(stack.load_base(model, "none"), adapter)
    edit_json(adapter / "adapter_config.json", peft_version="0.18.1")
    stack.assert_same_logits(merged(adapter), expected, ROWS[:3], 1e-3)


def test_a_llama_4_adapter_has_the_multimodal_class_names_and_a_lone_square_pair_its_order(tmp_path):
    model = families.make_model(tmp_path / "model", "llama4", intermediate_size=40)
    settings = {
        "adapter.targets": r"language_model\.model\.layers\.1\..*_proj|lm_head",
        "adapter.target_parameters": ["experts.down_proj"],
        "adapter.modules_to_save": ["layers.0.input_layernorm"],
    }
    run, loss = train(tmp_path, model, settings)
    assert loss_in_peft(model, run.folder) == loss
    assert stack.evaluate(merged(run.folder), ROWS) == loss
    for report in (inspect(run.folder, "--base", model), inspect(run.folder)):
        assert report["peft"]["loads"] and not report["problems"]


def test_a_repair_does_not_guess_whether_names_are_llama_4s(tmp_path):
    model = families.make_model(tmp_path / "model", "llama4")
    run, loss = train(tmp_path, model, {"adapter.targets": ["q_proj", "v_proj"]})
    assert "--base" in only_error(peftrun("inspect-adapter", run.folder, "--repair", tmp_path / "copy", code=2))
    peftrun("inspect-adapter", run.folder, "--repair", tmp_path / "copy", "--base", model)
    assert loss_in_peft(model, tmp_path / "copy") == loss


def test_blocks_of_lfm2_with_neither_attention_nor_an_mlp_are_no_gap(tmp_path):
    kinds = ["full_attention" if block % 3 == 2 else "conv" for block in range(6)]
    model = families.make_model(tmp_path / "model", "lfm2_moe", num_hidden_layers=6, layer_types=kinds)
    run, _ = train(tmp_path, model, {"adapter.targets": ["q_proj", "v_proj", "w1"]})
    assert not inspect(run.folder)["problems"]


def test_llama_4s_linearized_experts_are_read(tmp_path):
    model = families.make_model(tmp_path / "model", "llama4")
    expected = stack.evaluate(stack.load_base(model, "none"), ROWS)

    def linearize(tensors):
        for name in [name for name in tensors if ".experts." in name]:
            parent, layers = re.fullmatch(r"(.*)\.(\w+)_proj", name).groups()
            layers = layers.split("_")
            for number, expert in enumerate(tensors.pop(name)):
                for layer, weight in zip(layers, expert.T.chunk(len(layers)), strict=True):
                    tensors[f"{parent}.{layer}_projs.{number}.weight"] = weight.contiguous()

    edit_tensors(model / "model.safetensors", linearize)
    assert Job(tmp_path, model, ROWS, PLAIN).evaluate()["loss"] == pytest.approx(expected, abs=1e-5)


def test_a_llama_4_without_experts_is_read(tmp_path):
    model = families.make_model(tmp_path / "model", "llama4_text", moe_layers=[])
    edit_json(model / "config.json", num_local_experts=0, interleave_moe_layer_step=0)
    run, loss = train(tmp_path, model)
    assert loss_in_peft(model, run.folder) == loss


@pytest.mark.parametrize(
    ("family", "target", "ours", "stored"),
    [("bailing_hybrid", "q_proj", ".self_attn.", ".attention."), ("kimi_linear", "f_a_proj", ".forget_gate.", ".")],
)
def test_an_adapter_may_have_the_checkpoints_own_names(tmp_path, family, target, ours, stored):
    model = families.make_model(tmp_path / "model", family)
    adapter = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "adapter", target_modules=[target])

    edit_tensors(adapter / "adapter_model.safetensors", rename(ours, stored))
    loss = Job(tmp_path, model, ROWS, PLAIN).evaluate(adapter=adapter)["loss"]
    assert loss == pytest.approx(loss_in_peft(model, adapter), abs=1e-5)


def test_what_cannot_be_trained_is_refused_with_the_way_that_can(tmp_path):
    def refusal(family, settings):
        model = families.make_model(tmp_path / family, family)
        return Job(tmp_path, model, ROWS).refusal(settings)

    assert "adapter.target_parameters" in refusal("gpt_oss", {"adapter.targets": ["q_proj", "down_proj"]})
    assert "layers.0.mlp.experts.gate_up_proj" in refusal("gpt_oss", {"adapter.target_parameters": ["experts.up_proj"]})
    edit_tensors(
        families.make_model(tmp_path / "unsloth", "gpt_oss") / "model.safetensors",
        lambda tensors: tensors.update({"model.layers.0.mlp.experts.gate_up_projs.0.weight": torch.ones(2, 2)}),
    )
    assert "Unsloth's own layout" in Job(tmp_path, tmp_path / "unsloth", ROWS).refusal()
    assert "has no experts" in refusal("llama", {"adapter.target_parameters": ["experts.down_proj"]})
    assert "conv1d.weight, which cannot" in refusal("qwen3_5_text", {"adapter.modules_to_save": ["linear_attn"]})
    assert "modules_to_save" in refusal("muse_glimmer", {"adapter.targets": ["embed_tokens"]})
    assert "bias for only 301" in refusal("phi", {"tokenizer.add_tokens": [f"<{i}>" for i in range(60)]})
    assert "has rows for only 301" in refusal("gemma4", {"tokenizer.add_tokens": [f"<{i}>" for i in range(60)]})


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_a_qwen3_5_adapter_has_vllms_names_and_never_loads_without_effect(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    settings = {
        "adapter.targets": ["q_proj", "out_proj"] if family == "qwen3_5" else r".*layers\.[13]\..*_proj.*",
        "adapter.target_parameters": families.EXPERT_PARAMETERS.get(family, []),
    }
    run, loss = train(tmp_path, model, settings)
    names = load_file(run.folder / "adapter_model.safetensors")
    assert all(name.startswith("base_model.model.model.language_model.layers.") for name in names)
    assert loss_in_peft(model, run.folder) == loss
    with pytest.raises(ValueError, match=r"excluded|not found|No modules"):
        loss_in_peft(model, run.folder, model_class=transformers.AutoModelForCausalLM)
    assert inspect(run.folder, "--base", model)["vllm"]["loads"]


def test_an_adapter_of_qwen3_5s_text_class_merges_and_is_renamed_for_vllm(tmp_path):
    model = families.make_model(tmp_path / "model", "qwen3_5")

    def text_model():
        return stack.load_base(model, "none", model_class=transformers.AutoModelForCausalLM)

    adapter = stack.make_adapter(text_model(), tmp_path / "adapter", target_modules=["q_proj", "out_proj"])
    expected = stack.load_adapter(text_model(), adapter)
    stack.assert_same_logits(merged(adapter), expected, ROWS[:3], 1e-3)
    assert inspect(adapter)["peft"]["loads"]
    assert not inspect(adapter, "--base", model)["vllm"]["loads"]
    peftrun("inspect-adapter", adapter, "--base", model, "--repair", tmp_path / "repaired")
    assert inspect(tmp_path / "repaired", "--base", model)["vllm"]["loads"]
    repaired = stack.load_adapter(stack.load_base(model, "none"), tmp_path / "repaired")
    stack.assert_same_logits(repaired, expected, ROWS[:3], 1e-4)

    text_model().save_pretrained(tmp_path / "text")
    loss = Job(tmp_path, tmp_path / "text", ROWS, PLAIN).evaluate(adapter=tmp_path / "repaired")["loss"]
    assert loss == pytest.approx(stack.evaluate(expected, ROWS), abs=1e-5)


@pytest.mark.parametrize(
    ("family", "extra"),
    [
        ("qwen3_5_moe", {"mtp.fc.weight": (40, 80), "mtp.layers.0.mlp.experts.gate_up_proj": (5, 44, 40)}),
        ("gemma4", {"model.language_model.layers.5.self_attn.k_proj.weight": (48, 40)}),
    ],
)
def test_a_merge_keeps_towers_and_tensors_that_transformers_drops(tmp_path, family, extra):
    model = families.make_model(tmp_path / "model", family)
    adapter = families.make_adapter(family, model, tmp_path / "adapter")
    added = {name: torch.randn(shape) for name, shape in extra.items()}
    edit_tensors(model / "model.safetensors", lambda tensors: tensors.update(added))
    peftrun("merge", adapter, "--output", tmp_path / "merged", "--dtype", "bfloat16")
    written = load_file(tmp_path / "merged/model-00001-of-00001.safetensors")
    base = load_file(model / "model.safetensors")
    kept = [name for name in base if name in extra or not name.startswith(("model.language_model", "lm_head"))]
    assert len(kept) > 10
    assert all(written[name].equal(base[name].bfloat16()) for name in kept)


def test_gemma_4s_config_as_it_is_published_and_one_that_varies_more(tmp_path):
    model = families.make_model(tmp_path / "model", "gemma4_text")
    expected = stack.evaluate(stack.load_base(model, "none"), ROWS)
    config = json.loads((model / "config.json").read_text())
    by_layer = config.pop("per_layer_config")
    config |= {"global_head_dim": 24, "num_global_key_value_heads": 1, "use_bidirectional_attention": "vision"}
    (model / "config.json").write_text(json.dumps(config))
    job = Job(tmp_path, model, ROWS, PLAIN)
    assert job.evaluate()["loss"] == pytest.approx(expected, abs=1e-5)

    edit_json(model / "config.json", per_layer_config={**by_layer, "0": {"sliding_window": 3}})
    assert "per_layer_config is not supported" in job.refusal()
    edit_json(model / "config.json", use_bidirectional_attention="all")
    assert "use_bidirectional_attention" in only_error(job.call("eval", code=2))
