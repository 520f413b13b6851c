"""peftrun inspect-adapter, and what train and merge do with the same damaged adapters."""

import json
import shutil

import pytest
import python_stack as stack
import torch
from harness import LFS_POINTER, edit_json, edit_tensors, only_error, peftrun
from safetensors.torch import load_file, save_file

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."
A = PREFIX + "model.layers.1.self_attn.q_proj.lora_A.weight"
B = A.replace("lora_A", "lora_B")


@pytest.fixture(scope="module")
def original(tiny_model, tmp_path_factory):
    settings = {"use_dora": True, "target_modules": ["q_proj", "up_proj"], "modules_to_save": ["norm"]}
    return stack.make_adapter(stack.load_base(tiny_model), tmp_path_factory.mktemp("adapter"), **settings)


@pytest.fixture
def adapter(original, tmp_path):
    return shutil.copytree(original, tmp_path / "adapter")


def inspect(adapter, *flags, code=0):
    report = json.loads(peftrun("inspect-adapter", adapter, "--json", *flags, code=code).stdout)
    assert report["ok"] == (code == 0)
    return report


def messages(report, severity):
    return "\n".join(problem["message"] for problem in report["problems"] if problem["severity"] == severity)


def rename(adapter, change):
    save_file({change(name): tensor for name, tensor in load_file(adapter / WEIGHTS).items()}, adapter / WEIGHTS)


def drop(adapter, part):
    kept = {name: tensor for name, tensor in load_file(adapter / WEIGHTS).items() if part not in name}
    save_file(kept, adapter / WEIGHTS)


def put(adapter, name, tensor):
    edit_tensors(adapter / WEIGHTS, lambda tensors: tensors.update({name: tensor}))


def test_a_sound_adapter_is_summed_up(adapter, tiny_model):
    tensors = load_file(adapter / WEIGHTS)
    report = inspect(adapter, "--base", tiny_model)
    assert [report[key] for key in ["type", "rank", "alpha", "scale", "problems"]] == ["dora", 5, 8, 1.6, []]
    assert report["parameters"] == sum(tensor.numel() for tensor in tensors.values())
    assert (report["peft"]["loads"], report["vllm"]["loads"]) == (True, False)
    updates = {name: 1.6 * tensors[name.replace("_A", "_B")] @ tensors[name] for name in tensors if "lora_A" in name}
    for part, size in [("up_proj", report["update_by_module"]["up_proj"]), (".2.", report["update_by_layer"]["2"])]:
        assert size == pytest.approx(sum(w.square().sum() for name, w in updates.items() if part in name).sqrt().item())
    text = peftrun("inspect-adapter", adapter).stdout
    assert all(part in text for part in ["DoRA", str(tiny_model), "q_proj x3", "peftrun merge", "No problems"])


@pytest.mark.parametrize(
    ("settings", "loads", "advice"),
    [
        ({"r": 16}, True, ""),
        ({"r": 40}, True, "start it with --max-lora-rank 64"),
        ({"rank_pattern": {"q_proj": 17}}, True, "start it with --max-lora-rank 32, and use 0.35 or later"),
        ({"r": 513}, False, "it has no rank above 512"),
    ],
)
def test_the_advice_for_vllm_names_a_rank_limit_that_it_takes(tiny_model, tmp_path, settings, loads, advice):
    verdict = inspect(stack.make_adapter(stack.load_base(tiny_model), tmp_path, **settings))["vllm"]
    assert verdict["loads"] == loads
    assert verdict["advice"].startswith(advice) if advice else not verdict["advice"]


def as_ungathered_bin(adapter):
    tensors = {
        name: torch.empty(0) if "lora_B" in name else tensor for name, tensor in load_file(adapter / WEIGHTS).items()
    }
    torch.save(tensors, adapter / "adapter_model.bin")
    (adapter / WEIGHTS).unlink()


DAMAGE = {
    "no tensors": (lambda adapter: drop(adapter, ""), ["holds no tensors"]),
    "an ungathered .bin": (as_ungathered_bin, ["lora_B", "has shape [0]", "[76, 5]", "not gathered"]),
    "a flat shard": (lambda adapter: put(adapter, A, torch.ones(100)), [A, "[100]", "[5, 40]", "flat FSDP shard"]),
    "NaN": (lambda adapter: put(adapter, B, torch.full((40, 5), torch.nan)), [B, "NaN"]),
    "integers": (lambda adapter: put(adapter, B, torch.ones(40, 5, dtype=torch.uint8)), [B, "U8"]),
    "half a pair": (lambda adapter: drop(adapter, B), [B, "is missing"]),
    "a lost block": (lambda adapter: drop(adapter, "layers.1."), ["layers.1.", "is missing"]),
    "a lost last block": (lambda adapter: drop(adapter, "layers.2."), ["layers.2.", "is missing"]),
    "lost magnitudes": (lambda adapter: drop(adapter, "magnitude"), ["lora_magnitude_vector", "is missing"]),
    "a lost saved module": (lambda adapter: drop(adapter, "model.norm"), ["model.norm.weight", "is missing"]),
    "lost token rows": (lambda adapter: edit_json(adapter / CONFIG, trainable_token_indices=[7]), ["tokens_delta"]),
    "a surplus tensor": (lambda adapter: put(adapter, "extra", torch.ones(1)), ["'extra'", "no part"]),
    "two adapters": (lambda adapter: put(adapter, A.replace("_A.", "_A.other."), torch.ones(5, 40)), ["same place"]),
    "another base's": (lambda adapter: put(adapter, A, torch.ones(5, 48)), [A, "[5, 48]", "[5, 40]"]),
    "an LFS pointer": (lambda adapter: (adapter / WEIGHTS).write_text(LFS_POINTER), [WEIGHTS, "Git LFS pointer"]),
    "a cut-off file": (
        lambda adapter: (adapter / WEIGHTS).write_bytes((adapter / WEIGHTS).read_bytes()[:-9]),
        [WEIGHTS, "cut off"],
    ),
    "a cut-off config": (lambda adapter: (adapter / CONFIG).write_text('{"peft_type": '), [CONFIG, "cut off"]),
    "pissa": (lambda adapter: edit_json(adapter / CONFIG, init_lora_weights="pissa"), ["altered base"]),
    "olora": (lambda adapter: edit_json(adapter / CONFIG, init_lora_weights="olora"), ["altered base"]),
    "an active unknown key": (lambda adapter: edit_json(adapter / CONFIG, new_trick=3), [CONFIG, "new_trick"]),
    "an unknown variant": (lambda adapter: edit_json(adapter / CONFIG, lora_kind="sine"), [CONFIG, "lora_kind"]),
    "another method": (lambda adapter: edit_json(adapter / CONFIG, peft_type="IA3"), [CONFIG, "IA3"]),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named_and_train_merge_and_repair_write_nothing(adapter, tiny_model, job, tmp_path, name):
    damage, parts = DAMAGE[name]
    damage(adapter)
    for message in [
        messages(inspect(adapter, "--base", tiny_model, code=1), "error"),
        job.refusal({"adapter.init_from": adapter}),
        only_error(peftrun("merge", adapter, "--output", tmp_path / "out", "--base", tiny_model, code=2)),
        only_error(peftrun("inspect-adapter", adapter, "--base", tiny_model, "--repair", tmp_path / "out", code=2)),
    ]:
        assert [part for part in parts if part not in message] == []
    assert not list(tmp_path.glob("*out*"))


def test_most_damage_shows_without_the_base(adapter):
    drop(adapter, "layers.1.")
    put(adapter, B.replace(".1.", ".0."), torch.empty(0))
    faulty = {problem["tensor"] for problem in inspect(adapter, code=1)["problems"]}
    assert faulty == {A, A.replace("self_attn.q", "mlp.up"), B.replace(".1.", ".0.")}


def test_an_all_zero_b_has_no_effect(adapter):
    put(adapter, B, torch.zeros(40, 5))
    assert "1 of 6 layers" in messages(inspect(adapter), "warning")
    edit_tensors(adapter / WEIGHTS, lambda tensors: [t.zero_() for name, t in tensors.items() if "lora_B" in name])
    assert "every layer is all zero and has no effect" in messages(inspect(adapter), "warning")


def with_adapter_name(name):
    name = name.replace("_A.", "_A.default.").replace("_B.", "_B.default.").replace("vector", "vector.default.weight")
    return name.replace("norm.weight", "norm.modules_to_save.default.weight")


RENAMES = {
    "compiled": lambda name: "_orig_mod." + name,
    "fsdp": lambda name: name.replace(".self_attn", "._fsdp_wrapped_module.self_attn"),
    "no prefix": lambda name: name.removeprefix(PREFIX),
    "doubled prefix": lambda name: PREFIX + name,
    "adapter name": with_adapter_name,
}


def assert_same_adapter(repaired, original, model):
    assert load_file(repaired / WEIGHTS).keys() == load_file(original / WEIGHTS).keys()
    ours, theirs = (stack.load_adapter(stack.load_base(model), folder) for folder in [repaired, original])
    stack.assert_same_logits(ours, theirs, stack.token_rows(1), 0)


@pytest.mark.parametrize("name", RENAMES)
def test_foreign_names_are_mapped_and_said_and_can_be_repaired(adapter, original, tiny_model, job, tmp_path, name):
    rename(adapter, RENAMES[name])
    report = inspect(adapter, "--base", tiny_model)
    assert "is read as part of model." in messages(report, "warning")
    assert not report["peft"]["loads"]
    result = job.call("eval", flags=["--json", "--adapter", adapter])
    assert "is read as part of" in result.stderr
    assert json.loads(result.stdout) == job.evaluate(adapter=original)
    assert inspect(adapter, "--repair", tmp_path / "repaired")["problems"] == []
    assert_same_adapter(tmp_path / "repaired", original, tiny_model)


@pytest.mark.parametrize(
    "change",
    [{"r": 10, "lora_alpha": 16}, {"use_dora": False}, {"target_modules": ["q_proj"]}, {"modules_to_save": None}, None],
)
def test_a_config_that_is_wrong_or_missing_is_an_error_that_can_be_repaired(
    adapter, original, tiny_model, tmp_path, change
):
    flags = ["--repair", tmp_path / "repaired"]
    if change:
        edit_json(adapter / CONFIG, **change)
    else:
        (adapter / CONFIG).unlink()
        assert "--set alpha" in only_error(peftrun("inspect-adapter", adapter, *flags, code=2))
        flags += ["--set", "alpha=8"]
    assert "--repair" in messages(inspect(adapter, code=1), "error")
    inspect(adapter, *flags)
    assert_same_adapter(tmp_path / "repaired", original, tiny_model)


@pytest.mark.parametrize("rslora", [False, True])
def test_a_repair_keeps_the_scale_of_a_module_whose_rank_the_config_lost(tiny_model, tmp_path, rslora):
    patterns = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"v_proj": 8 * (2 / 5) ** (0.5 if rslora else 1)}}
    adapter = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "adapter", use_rslora=rslora, **patterns)
    expected = stack.load_adapter(stack.load_base(tiny_model), adapter)
    edit_json(adapter / CONFIG, rank_pattern={}, alpha_pattern={})
    assert "keeps the config's scale" in peftrun("inspect-adapter", adapter, "--repair", tmp_path / "copy").stderr
    repaired = stack.load_adapter(stack.load_base(tiny_model), tmp_path / "copy")
    stack.assert_same_logits(repaired, expected, stack.token_rows(1), 1e-5)


def test_mlxs_format_is_named(tmp_path):
    (tmp_path / CONFIG).write_text(json.dumps({"model": "a/b", "lora_parameters": {"rank": 4, "scale": 10.0}}))
    save_file({"model.layers.0.mlp.up_proj.lora_a": torch.ones(40, 4)}, tmp_path / "adapters.safetensors")
    (problem,) = inspect(tmp_path, code=1)["problems"]
    assert "MLX's format" in problem["message"]
    assert "MLX's format" in only_error(peftrun("generate", tmp_path, "--prompt", "a", code=2))


@pytest.mark.parametrize(
    "change",
    [
        {"unsloth_load_in_4bit": True, "lora_dtype": "bf16", "_note": "mine", "corda_config": {"corda_method": "ipm"}},
        {
            "reviewer": "Kim",
            "merge_weights": True,
            "enable_lora": None,
            "target_modules": ["q_proj", "up_proj", "q_proj"],
        },
        {"megatron_core": "megatron.core", "qalora_group_size": 16, "peft_version": "9.0", "future_option": False},
        {"target_modules": r"^(?!.*[kvo]_proj).*(self_attn\.\w+|up_proj)$"},
    ],
)
def test_configs_from_old_and_new_releases_of_peft_are_read(adapter, tiny_model, change):
    edit_json(adapter / CONFIG, **change)
    assert inspect(adapter, "--base", tiny_model)["problems"] == []


def test_the_first_pattern_in_the_file_wins(adapter):
    before = inspect(adapter)["update_by_module"]
    edit_json(adapter / CONFIG, alpha_pattern={"up_proj": 16, ".*": 8})
    assert inspect(adapter)["update_by_module"] == pytest.approx({**before, "up_proj": 2 * before["up_proj"]})


def test_what_is_no_adapter_is_bad_input(tiny_model):
    assert "adapter's folder" in only_error(peftrun("inspect-adapter", tiny_model, code=2))
