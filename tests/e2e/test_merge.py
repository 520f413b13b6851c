"""peftrun merge, against PEFT's base plus adapter."""

import json
import os
import re
import shutil

import pytest
import python_stack as stack
import torch
from adapter_variants import GROWN, VARIANTS
from bitsandbytes.functional import dequantize_4bit
from harness import Job, contents, edit_json, edit_tensors, finish, hub_environment, only_error, peftrun, start
from mock_hub import MockHub
from safetensors.torch import load_file

ROWS = stack.token_rows(8)
TRAINING = {"train.batch_size": 4, "train.epochs": 3, "train.learning_rate": 1e-2}


def merge(adapter, output, *flags, **options):
    return peftrun("merge", adapter, "--output", output, *flags, **options)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_merge_gives_pefts_logits_and_the_same_bytes_on_any_ranks(tmp_path, name):
    variant = VARIANTS[name]
    model, adapter = variant.make(tmp_path)
    for ranks in [1, 2, 3]:
        merge(adapter, tmp_path / f"merged-{ranks}", ranks=ranks)
        assert contents(tmp_path / f"merged-{ranks}") == contents(tmp_path / "merged-1")
    expected = stack.load_adapter(variant.load_base(model), adapter)
    stack.assert_same_logits(stack.load_merged(tmp_path / "merged-1"), expected, variant.rows(2), 1e-3)


@pytest.mark.parametrize(
    ("name", "tied", "vocabulary"),
    [
        ("lora on both embeddings, tied", False, stack.VOCABULARY),
        ("saved embeddings that stay tied", False, stack.VOCABULARY),
        ("saved embedding of more rows, tied", False, GROWN),
        ("trained tokens, tied", True, GROWN),
    ],
)
def test_an_adapted_or_saved_head_is_untied_and_the_vocabulary_follows_the_adapter(tmp_path, name, tied, vocabulary):
    _, adapter = VARIANTS[name].make(tmp_path)
    tokenizer = stack.byte_tokenizer()
    tokenizer.add_tokens(["<mine>"])
    tokenizer.save_pretrained(adapter)
    merge(adapter, tmp_path / "merged")
    config = json.loads((tmp_path / "merged" / "config.json").read_text())
    assert (config["tie_word_embeddings"], config["vocab_size"]) == (tied, vocabulary)
    index = json.loads((tmp_path / "merged" / "model.safetensors.index.json").read_text())
    assert ("lm_head.weight" in index["weight_map"]) != tied
    assert contents(tmp_path / "merged")["tokenizer.json"] == (adapter / "tokenizer.json").read_bytes()


def weights_of(merged):
    return load_file(merged / "model-00001-of-00001.safetensors")


def share_kept(update, expected):
    """Of the expected update, by the projection on it."""
    along, whole = (sum((one[name] * expected[name]).sum() for name in expected) for one in [update, expected])
    return (along / whole).item()


def test_the_default_merge_keeps_a_small_update_as_it_is_and_in_nf4_again(tiny_model, tmp_path):
    job = Job(tmp_path, tiny_model, ROWS, {**TRAINING, "train.learning_rate": 1e-3, "output.merged": True})
    run = job.train()
    merge(run.folder, tmp_path / "exact", "--onto", "quantized")

    def projections(folder, quantization):
        model = stack.load_base(folder, quantization)
        layers = {name: module.weight for name, module in model.named_modules() if name.endswith("_proj")}
        return {
            name: dequantize_4bit(w.data, w.quant_state) if quantization == "nf4" else w for name, w in layers.items()
        }

    def update(folder, quantization, start):
        return {name: weight - start[name] for name, weight in projections(folder, quantization).items()}

    original, quantized = projections(tiny_model, "none"), projections(tiny_model, "nf4")
    trained = update(tmp_path / "exact", "none", quantized)
    assert share_kept(update(run.folder / "merged", "none", original), trained) == pytest.approx(1, abs=1e-3)
    assert share_kept(update(run.folder / "merged", "nf4", quantized), trained) == pytest.approx(1, abs=0.1)
    assert share_kept(update(tmp_path / "exact", "nf4", quantized), trained) < 0.3


def test_a_qdora_adapter_from_two_ranks_merges_with_the_row_scales_that_it_was_trained_with(tiny_model, tmp_path):
    job = Job(tmp_path, tiny_model, ROWS, {**TRAINING, "adapter.type": "dora", "output.merged": True})
    assert "merging onto the original weights" in job.call("train", ranks=2).stderr
    trained = stack.load_adapter(stack.load_base(tiny_model), job.output)
    original, merged = load_file(tiny_model / "model.safetensors"), weights_of(job.output / "merged")
    for name, layer in trained.base_model.model.named_modules():
        if name.endswith("_proj"):
            update, weight = layer.get_delta_weight("default"), layer.base_layer.weight
            norms = (dequantize_4bit(weight.data, weight.quant_state) + update).norm(dim=1)
            gain = layer.lora_magnitude_vector["default"].weight / norms
            torch.testing.assert_close(merged[f"{name}.weight"], gain[:, None] * (original[f"{name}.weight"] + update))

    merge(job.output, tmp_path / "alone", ranks=3)
    assert contents(tmp_path / "alone") == contents(job.output / "merged")
    merge(job.output, tmp_path / "quantized", "--onto", "quantized")
    stack.assert_same_logits(stack.load_merged(tmp_path / "quantized"), trained, ROWS, 1e-3)
    merge(job.output, tmp_path / "original", "--onto", "original")
    on_original = stack.load_adapter(stack.load_base(tiny_model, "none"), job.output)
    stack.assert_same_logits(stack.load_merged(tmp_path / "original"), on_original, ROWS, 1e-3)

    shutil.rmtree(job.output / "merged")
    assert "already finished" in job.call("train").stdout
    assert contents(job.output / "merged") == contents(tmp_path / "alone")
    job.call("train", {"output.merged": False}, ["--overwrite"])
    assert not (job.output / "merged").exists()

    shutil.copytree(tiny_model, job.output / "merged")
    assert "merged, which peftrun did not write" in only_error(job.call("train", code=2))
    job.call("train", {"output.merged": False}, ["--overwrite"])
    assert contents(job.output / "merged") == contents(tiny_model)


@pytest.fixture(scope="module")
def adapter(tiny_model, tmp_path_factory):
    return stack.make_adapter(stack.load_base(tiny_model), tmp_path_factory.mktemp("adapter"))


def test_without_a_record_the_original_weights_are_used_unless_asked(tiny_model, adapter, tmp_path):
    assert "onto the original weights" in merge(adapter, tmp_path / "auto").stderr
    merge(adapter, tmp_path / "quantized", "--onto", "quantized")
    expected = stack.load_adapter(stack.load_base(tiny_model), adapter)
    stack.assert_same_logits(stack.load_merged(tmp_path / "quantized"), expected, ROWS, 1e-3)


@pytest.mark.parametrize(("dtype", "alpha"), [(torch.bfloat16, 0.05), (torch.float16, 0.005)])
def test_rounding_keeps_an_update_far_below_a_step_and_reports_it(adapter, tmp_path, dtype, alpha):
    model = stack.make_model(tmp_path / "model", dtype=dtype)
    # Among float16's subnormal numbers.
    edit_tensors(model / "model.safetensors", lambda tensors: tensors["model.layers.0.mlp.up_proj.weight"].mul_(1e-4))
    small = shutil.copytree(adapter, tmp_path / "small")
    edit_json(small / "adapter_config.json", lora_alpha=alpha)
    idle = "model.layers.1.self_attn.q_proj"
    edit_tensors(small / "adapter_model.safetensors", lambda t: t[f"base_model.model.{idle}.lora_B.weight"].zero_())
    result = merge(small, tmp_path / "narrow", "--base", model)
    merge(small, tmp_path / "ranks", "--base", model, ranks=2)
    assert contents(tmp_path / "ranks") == contents(tmp_path / "narrow")
    assert "is 0.00% of" in merge(small, tmp_path / "wide", "--base", model, "--dtype", "float32").stdout
    assert json.loads((tmp_path / "wide" / "config.json").read_text())["dtype"] == "float32"

    base = load_file(model / "model.safetensors")
    narrow, wide = weights_of(tmp_path / "narrow"), weights_of(tmp_path / "wide")
    for name in base:
        assert narrow[name].equal(base[name]) == (idle in name or "_proj" not in name)
        nearest = wide[name].to(dtype)
        other = nearest.nextafter(torch.where(wide[name] > nearest, torch.inf, -torch.inf).to(dtype))
        assert ((narrow[name] == nearest) | (narrow[name] == other)).all()

    def update(weights):
        return {name: weights[name].float() - base[name].float() for name in base}

    stored, exact = update(narrow), update(wide)
    assert share_kept(update({name: weight.to(dtype) for name, weight in wide.items()}), exact) < 0.5
    kept = share_kept(stored, exact)
    assert kept == pytest.approx(1, abs=0.05)
    noise = sum((stored[name] - kept * exact[name]).square().sum() for name in base)
    noise = (noise / sum(weight.square().sum() for weight in exact.values())).sqrt().item()
    reported = re.search(r"kept ([\d.]+)% of the update, and its noise is ([\d.]+)%", result.stdout)
    assert [float(figure) for figure in reported.groups()] == pytest.approx([100 * kept, 100 * noise], abs=0.06)
    assert "rounding kept only" not in result.stderr


def test_other_base_weights_get_a_warning(job, tmp_path):
    trained = job.train().folder
    assert "fingerprint" not in merge(trained, tmp_path / "same").stderr
    other = stack.make_model(tmp_path / "other", initializer_range=0.1)
    assert "fingerprint differs" in merge(trained, tmp_path / "merged", "--base", other).stderr


@pytest.mark.parametrize("tied", [False, True])
def test_a_base_in_pytorch_model_bin_trains_and_merges_alike(tmp_path, tied):
    model = stack.make_model(tmp_path / "model", tie_word_embeddings=tied)
    job = Job(tmp_path, model, ROWS, {**TRAINING, "output.merged": True})
    expected = job.train()
    torch.save(stack.load_base(model, "none").state_dict(), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    run = job.train()
    assert run.losses == expected.losses
    assert contents(run.folder / "merged") == contents(expected.folder / "merged")


def test_adapter_and_base_by_hub_id(tiny_model, adapter, tmp_path):
    published = shutil.copytree(adapter, tmp_path / "published")
    edit_json(published / "adapter_config.json", base_model_name_or_path="org/base")
    job = Job(tmp_path, "org/adapter", ROWS)
    with MockHub() as hub:
        hub.publish_folder("org/base", tiny_model)
        hub.publish_folder("org/adapter", published)
        env = hub_environment(hub, tmp_path)
        merge("org/adapter", tmp_path / "merged", env=env, ranks=2)
        peftrun("inspect-adapter", "org/adapter", "--base", "org/base", env=env)
        assert job.evaluate(env=env) == job.evaluate({"model.path": tiny_model, "model.base_adapters": [adapter]})
    merge(adapter, tmp_path / "local")
    assert contents(tmp_path / "merged") == contents(tmp_path / "local")


def test_the_output_folder_is_replaced_only_when_asked_and_others_files_stay(tiny_model, adapter, tmp_path):
    output = stack.make_model(tmp_path / "output")
    (output / "model_v1.safetensors").write_text("mine")
    before = contents(output)
    assert "not empty" in only_error(merge(adapter, output, code=2, ranks=2))
    assert "never replaces" in only_error(merge(adapter, output, "--base", output, "--overwrite", code=2))
    assert "never replaces" in only_error(merge(adapter, adapter, "--overwrite", code=2))
    assert contents(output) == before

    merge(adapter, output, "--overwrite")
    merge(adapter, tmp_path / "fresh")
    assert contents(output) == {**contents(tmp_path / "fresh"), "model_v1.safetensors": b"mine"}
    assert sorted(os.listdir(tmp_path)) == ["fresh", "output"]


def test_a_merge_that_fails_midway_leaves_nothing(tiny_model, adapter, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    edit_tensors(model / "model.safetensors", lambda tensors: tensors["model.norm.weight"].mul_(1e6))
    result = merge(adapter, tmp_path / "merged", "--base", model, "--dtype", "float16", ranks=3, code=2)
    assert "'model.norm.weight' is not finite in float16" in only_error(result)

    command = ["peftrun", "merge", adapter, "--output", tmp_path / "merged"]
    result = finish(start(["bash", "-c", "trap '' XFSZ; ulimit -f 64; exec \"$@\"", "-", *command]))
    assert result.returncode == 1
    assert "cannot write it" in only_error(result)
    assert os.listdir(tmp_path) == ["model"]
