"""Qwen4's sparse attention over several tiles, its indexer's place in adapters, and its n-gram tables' files."""

import families
import pytest
import python_stack as stack
import torch
import transformers
from adapter_variants import TRAINING
from harness import Float32Job as Job
from harness import edit_json, edit_tensors
from safetensors.torch import load_file

FAMILY = "qwen4_exp"
TABLE = "model.language_model.layers.1.ple.ple_embedding"
EOS = families.FEATURES["eos_token_id"]
# An EOS ends the reach of the n-grams after it.
ROWS = [*stack.token_rows(2), {"input_ids": [5, EOS, 7, 8, EOS, EOS, 9, 10, 11]}]
PLAIN = {"model.quantization": "none"}


def test_an_example_of_several_tiles_trains_as_in_transformers(tmp_path):
    model = families.make_model(tmp_path / "model", "qwen4_text", max_position_embeddings=512, indexer_budget=60)
    first = families.make_adapter("qwen4_text", model, tmp_path / "first")
    rows = [*ROWS, {"input_ids": list(range(290))}]
    expected = stack.train(stack.load_adapter(stack.load_base(model, "none"), first), [rows], 1e-3)
    run = Job(tmp_path, model, rows, {**PLAIN, "adapter.init_from": first, "train.batch_size": len(rows)}).train()
    assert run.losses == pytest.approx(expected["loss"], abs=1e-5)
    assert run.column("grad_norm") == pytest.approx(expected["grad_norm"], rel=1e-4)


def test_a_new_adapter_spares_the_indexer_and_a_merge_keeps_the_hash_of_a_grown_vocabulary(tmp_path):
    model = families.make_model(tmp_path / "model", FAMILY)
    settings = {"tokenizer.add_tokens": [f"<{i}>" for i in range(60)], "output.merged": True}
    rows = [*ROWS, {"input_ids": list(range(300, 318))}]  # The new tokens' hashes overflow.
    job = Job(tmp_path, model, rows, {**TRAINING, **PLAIN, **settings, "data.eval": tmp_path / "train.jsonl"})
    run = job.train()
    names = load_file(run.folder / "adapter_model.safetensors")
    assert any("hyper_connection_mixer" in name for name in names)
    assert not any("indexer" in name for name in names)
    merged = stack.load_merged(run.folder / "merged")
    assert stack.evaluate(merged, rows) == pytest.approx(run.column("eval_loss")[-1], abs=1e-4)
    assert "matches no layer that can take it" in job.refusal({"adapter.targets": ["index_qk_proj"]})


def test_an_adapter_never_loads_without_effect_under_the_text_class(tmp_path):
    model = families.make_model(tmp_path / "model", "qwen4")
    run = Job(tmp_path, model, ROWS, PLAIN).train()
    with pytest.raises(ValueError, match=r"excluded|not found|No modules"):
        stack.load_adapter(stack.load_base(model, "none", model_class=transformers.AutoModelForCausalLM), run.folder)


def test_a_table_may_be_in_one_piece_and_must_fit_its_config(tmp_path):
    model = families.make_model(tmp_path / "model", FAMILY)
    expected = stack.evaluate(stack.load_base(model, "none"), ROWS)

    def join_shards(tensors):
        shards = [tensors.pop(f"{TABLE}.ngram_embedding.shard_{i}.weight") for i in range(3)]
        tensors[f"{TABLE}.ngram_embedding.weight"] = torch.cat(shards)

    edit_tensors(model / "model.safetensors", join_shards)
    job = Job(tmp_path, model, ROWS, PLAIN)
    assert job.evaluate()["loss"] == pytest.approx(expected, abs=1e-5)

    edit_tensors(model / "model.safetensors", lambda tensors: tensors[f"{TABLE}.ngram_heads_offsets"].add_(1))
    assert "ngram_heads_offsets' holds [1, 54, 113, 174], but should hold [0, 53, 112, 173]" in job.refusal()
    decoder = families.tiny_config(FAMILY).text_config.to_dict()
    edit_json(model / "config.json", text_config={**decoder, "indexer_budget": 10})
    assert "indexer_budget is 10; make it a multiple" in job.refusal()
