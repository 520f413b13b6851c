"""Latent attention: its cache, its published forms, and the GPU's way of computing it."""

import json

import checkpoints
import families
import pytest
import python_stack as stack
import torch
import transformers
from adapter_variants import TRAINING, merged
from harness import Float32Job as Job
from harness import edit_json, edit_tensors, only_error, peftrun, write_jsonl
from safetensors.torch import load_file

ROWS = stack.token_rows(8)
SMALL = {"num_hidden_layers": 2}


@pytest.fixture(scope="module")
def deepseek(tmp_path_factory):
    return families.make_model(tmp_path_factory.mktemp("deepseek"), "deepseek_v3", **SMALL)


def test_padded_heads_give_the_kernels_curve(deepseek, tmp_path):
    """`unfused` pads them as a GPU does."""
    job = Job(tmp_path, deepseek, [*ROWS[:3], {"input_ids": list(range(120))}], {**TRAINING, "adapter.type": "dora"})
    fast, padded = job.train(), job.train({"distributed.kernels": "unfused"})
    assert fast.losses == pytest.approx(padded.losses, abs=1e-4)
    assert fast.column("grad_norm") == pytest.approx(padded.column("grad_norm"), rel=1e-3)


@pytest.mark.parametrize("kinds", [["dora"], ["lora", "ssf"]])
def test_decoding_absorbs_a_quantized_kv_b_proj_with_its_adapters(deepseek, tmp_path, kinds):
    job = Job(tmp_path, deepseek, ROWS, {**TRAINING, "adapter.targets": ["kv_b_proj"], "train.learning_rate": 0.05})
    earlier = []
    for kind in kinds:
        earlier = [job.train({"adapter.type": kind, "model.base_adapters": earlier}).folder]
    prompts = [list(range(7, end)) for end in (9, 66)]  # The second goes on to another page.
    file = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": ids} for ids in prompts])
    output = peftrun("generate", *earlier, "model.dtype=float32", "--prompts", file, "--max-tokens", 12, "--json")
    expected = merged(earlier[0], quantized=True)
    for prompt, result in zip(prompts, json.loads(output.stdout)["results"], strict=True):
        answer = result["token_ids"]
        with torch.no_grad():
            logits = stack.logits(expected, {"input_ids": prompt + answer[:-1]})
        assert len(answer) > 8
        assert logits[len(prompt) - 1 :].argmax(1).tolist() == answer


def test_deepseek_as_published_with_fp8_blocks_older_keys_and_a_prediction_layer(deepseek, tmp_path):
    model = tmp_path / "model"
    # Blocks of 32 rows are cut short in kv_a_proj_with_mqa, and in q_a_proj above it.
    values = checkpoints.write_checkpoint(deepseek, model, *checkpoints.FORMATS["fp8 blocks"], r".*_proj\w*\.weight")
    expected = stack.load_base(checkpoints.write_dense(deepseek, tmp_path / "dense", values), "none")
    rope = {**families.LATENT_YARN, "type": "yarn"}
    del rope["rope_type"]
    older = {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope, "rope_parameters": None, "head_dim": None}
    edit_json(model / "config.json", scoring_func="sigmoid", topk_method="noaux_tc", moe_layer_freq=1, **older)
    prediction = {"model.layers.2.enorm.weight": torch.randn(40)}
    edit_tensors(model / "model.safetensors", lambda tensors: tensors.update(prediction))

    run = Job(tmp_path, model, ROWS[:4], {"output.merged": True}).train()
    assert run.losses[0] == pytest.approx(stack.evaluate(expected, ROWS[:4]), abs=1e-5)
    assert prediction.keys() < load_file(run.folder / "merged/model-00001-of-00001.safetensors").keys()


def test_mistral_small_4_has_its_decoder_beside_a_tower(tmp_path):
    text = families.tiny_config("mistral4", **SMALL)
    rest = families.MULTIMODAL["mistral3"][2]
    config = transformers.AutoConfig.for_model("mistral3", text_config=text, tie_word_embeddings=False, **rest)
    model = stack.make_model(tmp_path / "model", config=config)
    settings = {"model.quantization": "none", "data.eval": tmp_path / "train.jsonl"}
    settings["adapter.target_parameters"] = ["mlp.experts.gate_up_proj"]
    run = Job(tmp_path, model, ROWS, {**TRAINING, **settings}).train()
    before, after = run.column("eval_loss")
    assert after < before - 0.02
    for trained in [stack.load_adapter(stack.load_base(model, "none"), run.folder), merged(run.folder)]:
        assert stack.evaluate(trained, ROWS) == pytest.approx(after, abs=1e-4)
    refusal = only_error(peftrun("export", model, "--output", tmp_path / "model.gguf", code=2))
    assert "deepseek2 does not run YaRN without an mscale_all_dim that equals mscale" in refusal


@pytest.mark.parametrize(
    ("key", "value"), [("num_key_value_heads", 2), ("kv_lora_rank", 1024), ("scoring_func", "softmax")]
)
def test_other_maths_is_refused_by_name(deepseek, tmp_path, key, value):
    config = json.loads((deepseek / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, key: value}))
    assert f"{key} is" in Job(tmp_path, tmp_path, ROWS).refusal()
