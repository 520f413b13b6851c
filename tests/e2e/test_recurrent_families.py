"""The published configs and tensors of the families with a short convolution or the delta rule."""

import json

import families
import pytest
import python_stack as stack
import torch
from harness import Float32Job as Job
from harness import edit_json, edit_tensors, peftrun
from safetensors.torch import load_file

ROWS = stack.token_rows(4)


def with_convolutions_by_layer(tensors):
    """transformers saves three equal parts."""
    for name in [name for name in tensors if name.endswith("q_conv1d.weight")]:
        names = [name.replace("q_conv1d", f"{layer}_conv1d") for layer in "qkv"]
        parts = torch.cat([tensors[name] for name in names]).split([20, 20, 24])
        tensors.update(zip(names, map(torch.clone, parts), strict=True))


def with_ling_names(tensors):
    """Only latent attention's output is `dense`."""
    for layer in (0, 2):
        path = f"model.layers.{layer}.attention"
        tensors[f"{path}.o_proj.weight"] = tensors.pop(f"{path}.dense.weight")


KIMI_LAYERS = {"kda_layers": [1, 3], "full_attn_layers": [2], "num_heads": 3, "head_dim": 12}
OWN_KEYS = ["layer_types", "mlp_layer_types", "linear_head_dim", "linear_num_heads", "linear_conv_kernel_dim"]
# Changes to config.json, the tiny model's settings, and an edit of its tensors.
PUBLISHED = {
    "bailing_hybrid": (
        {"head_dim": 12, "partial_rotary_factor": 0.5, "kda_safe_gate": False},
        {"linear_num_heads": 4, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
        with_ling_names,
    ),
    "kimi_linear": ({"linear_attn_config": KIMI_LAYERS, "first_k_dense_replace": 1}, {}, None),
    "lfm2": (
        {"block_ff_dim": 76, "intermediate_size": 5, "tie_embedding": True, "tie_word_embeddings": False},
        {},
        None,
    ),
    "olmo_hybrid": (
        {"rope_parameters": {"rope_theta": None}, "linear_allow_neg_eigval": False},
        {},
        with_convolutions_by_layer,
    ),
}


@pytest.mark.parametrize("family", PUBLISHED)
def test_a_published_spelling_gives_transformers_loss(tmp_path, family):
    changes, sizes, edit = PUBLISHED[family]
    model = families.make_model(tmp_path / "model", family, **sizes)
    config = json.loads((model / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in OWN_KEYS}
    (model / "config.json").write_text(json.dumps({**kept, **changes}))
    if edit:
        edit_tensors(model / "model.safetensors", edit)
    expected = stack.evaluate(stack.load_base(model, "none"), ROWS)
    loss = Job(tmp_path, model, ROWS, {"model.quantization": "none"}).evaluate()["loss"]
    assert loss == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("family", ["bailing_hybrid", "kimi_linear", "lfm2_moe", "lfm3"])
def test_without_the_base_blocks_of_another_kind_are_not_taken_for_lost_tensors(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    adapter = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "adapter")
    assert json.loads(peftrun("inspect-adapter", adapter, "--json").stdout)["ok"]


@pytest.mark.parametrize("family", ["bailing_hybrid", "kimi_linear"])
def test_a_merge_has_the_names_that_transformers_saves(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    peftrun("merge", families.make_adapter(family, model, tmp_path / "adapter"), "--output", tmp_path / "merged")
    index = json.loads((tmp_path / "merged/model.safetensors.index.json").read_text())
    assert index["weight_map"].keys() == load_file(model / "model.safetensors").keys()


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("kimi_linear", {"mla_use_nope": False}, "mla_use_nope"),
        ("kimi_linear", {"layer_types": None, "linear_attn_config": {**KIMI_LAYERS, "kda_layers": [1]}}, "block 3"),
        ("bailing_hybrid", {"expert_swiglu_limit_list": [4]}, "expert_swiglu_limit_list"),
        ("olmo_hybrid", {"linear_value_head_dim": 384}, "linear_value_head_dim"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(job, tmp_path, family, changes, named):
    families.tiny_config(family).save_pretrained(tmp_path / "model")
    edit_json(tmp_path / "model/config.json", **changes)
    assert named in job.refusal({"model.path": tmp_path / "model"})
