"""The families with Mamba-2 as they are published, and what PEFT takes of their adapters."""

import json
import math

import checkpoints
import families
import pytest
import python_stack as stack
import torch
from adapter_variants import merged
from harness import Float32Job as Job
from harness import edit_json, edit_tensors, peftrun, rename
from safetensors.torch import load_file
from test_family_layouts import PLAIN, ROWS, inspect, loss_in_peft, train

DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0, "position_embedding_type": "nope", "mamba_n_groups": 1}


@pytest.mark.parametrize(
    ("family", "settings", "spellings"),
    [
        ("falcon_h1", {"mamba_rms_norm": False, "mamba_conv_bias": False}, {"mamba_d_head": "auto"}),
        ("falcon_h1", {"mamba_norm_before_gate": True, "mamba_d_ssm": None, "mamba_n_heads": 4}, {}),
        ("granitemoehybrid", DENSE, {"layer_types": ["mamba", "attention", "mamba"]}),
        ("nemotron_h", {"moe_latent_size": None}, {"layers_block_type": None, "hybrid_override_pattern": "ME*-ME"}),
    ],
)
def test_other_forms_and_older_configs_give_transformers_loss(tmp_path, family, settings, spellings):
    unlimited = {"time_step_limit": (0.0, math.inf)}
    model = families.make_model(tmp_path / "model", family, **settings, **unlimited)
    expected = stack.evaluate(stack.load_base(model, "none"), ROWS)
    if spellings:
        edit_json(model / "config.json", **spellings, **unlimited)
        assert "0.0, Infinity" in " ".join((model / "config.json").read_text().split())
    assert Job(tmp_path, model, ROWS, PLAIN).evaluate()["loss"] == pytest.approx(expected, abs=1e-5)


def test_all_linear_loads_in_peft_and_a_named_out_proj_needs_a_merge(tmp_path):
    model = families.make_model(tmp_path / "model", "nemotron_h")
    run, loss = train(tmp_path / "default", model)
    assert loss_in_peft(model, run.folder) == loss
    assert inspect(run.folder)["peft"]["loads"]
    assert "in_proj" in json.loads((run.folder / "adapter_config.json").read_text())["target_modules"]

    run, loss = train(tmp_path / "named", model, {"adapter.targets": ["out_proj"]})
    assert "PEFT cannot load LoRA on Mamba-2's out_proj" in run.result.stderr
    assert not inspect(run.folder, "--base", model)["peft"]["loads"]
    with pytest.raises(ValueError, match="incompatible with Mamba"):
        loss_in_peft(model, run.folder)
    assert stack.evaluate(merged(run.folder), ROWS) == loss


@pytest.mark.parametrize("targets", [["q_proj"], ["q_proj", "in_proj"]])
def test_without_the_base_granites_scattered_attention_is_not_taken_for_lost_tensors(tmp_path, targets):
    kinds = ["full_attention" if layer in (2, 5) else "linear_attention" for layer in range(7)]
    model = families.make_model(tmp_path / "model", "granitemoehybrid", **DENSE, num_hidden_layers=7, layer_types=kinds)
    assert inspect(stack.make_adapter(stack.load_base(model, "none"), tmp_path / "lora", target_modules=targets))["ok"]


def test_a_quantized_nemotron_merges_an_adapter_of_its_own_code_and_keeps_its_mtp(tmp_path):
    sizes = {"hidden_size": 32, "moe_latent_size": 16, "moe_intermediate_size": 16}
    original = families.make_model(tmp_path / "original", "nemotron_h", **sizes)
    head = {"mtp.layers.0.mixer.q_proj.weight": torch.randn(56, 32)}
    edit_tensors(original / "model.safetensors", lambda tensors: tensors.update(head))
    layers = {
        name.removesuffix(".weight"): {"quant_algo": "NVFP4" if ".experts." in name else "FP8"}
        for name in load_file(original / "model.safetensors")
        if name.endswith("_proj.weight") and (".experts." in name or ".in_proj" in name)
    }

    def writer(weight):
        return checkpoints.FORMATS["modelopt nvfp4" if len(weight) == 16 else "modelopt fp8"][1](weight)

    settings = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    values = checkpoints.write_checkpoint(
        original, tmp_path / "model", settings, writer, f"({'|'.join(layers)}).weight"
    )
    dense = checkpoints.write_dense(original, tmp_path / "dense", values)
    adapter = stack.make_adapter(stack.load_base(dense, "none"), tmp_path / "adapter", target_modules=["in_proj"])
    expected = stack.load_adapter(stack.load_base(dense, "none"), adapter)

    edit_tensors(adapter / "adapter_model.safetensors", rename(".model.layers.", ".backbone.layers."))
    peftrun("merge", adapter, "--base", tmp_path / "model", "--output", tmp_path / "merged", "--dtype", "float32")
    stack.assert_same_logits(stack.load_merged(tmp_path / "merged"), expected, ROWS[:3], 1e-3)
    written = load_file(tmp_path / "merged/model-00001-of-00001.safetensors")
    assert written.keys() == load_file(original / "model.safetensors").keys()
