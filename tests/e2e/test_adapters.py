"""Training every kind of adapter, on top of earlier ones, with new tokens, and as SSF."""

import json

import peft
import pytest
import python_stack as stack
import transformers
from adapter_variants import BIASED, EMBEDDINGS, TIED, TRAINING, VARIANTS, merged
from harness import Float32Job as Job
from harness import contents, peftrun, write_jsonl
from safetensors.torch import load_file

TOLERANCE = 5e-4
ROWS = stack.token_rows(8)


@pytest.mark.parametrize("name", VARIANTS)
def test_each_of_pefts_variants_trains_on_as_in_peft(tmp_path, name):
    variant = VARIANTS[name]
    model, adapter = variant.make(tmp_path)
    rows = variant.rows(4)
    theirs = stack.load_adapter(variant.load_base(model), adapter)
    history = stack.train(theirs, [rows] * 3, 1e-3)

    settings = {"adapter.init_from": adapter, "model.quantization": "none", "train.micro_batch_tokens": 30}
    run = Job(tmp_path, model, rows, {**settings, "train.epochs": 3, "train.learning_rate": 1e-3, "train.warmup": 0})
    run = run.train(ranks=2)
    assert run.losses == pytest.approx(history["loss"], abs=TOLERANCE)
    assert run.column("grad_norm") == pytest.approx(history["grad_norm"], rel=1e-3)
    stack.assert_same_logits(stack.load_adapter(variant.load_base(model), run.folder), theirs, rows, 2e-3)
    config = json.loads((run.folder / "adapter_config.json").read_text())
    assert not config["use_rslora"] and "alpha_pattern" not in config  # llama.cpp reads neither.


@pytest.mark.parametrize("name", list(VARIANTS)[3:-1])
def test_each_variant_can_be_frozen_under_a_new_adapter(tmp_path, name):
    variant = VARIANTS[name]
    model, adapter = variant.make(tmp_path)
    rows = variant.rows(4)
    settings = {**TRAINING, "model.quantization": "none", "data.eval": tmp_path / "train.jsonl", "adapter.type": "dora"}
    run = Job(tmp_path, adapter, rows, settings).train()
    before, after = run.column("eval_loss")
    earlier = stack.load_adapter(variant.load_base(model), adapter)
    assert before == pytest.approx(stack.evaluate(earlier, rows), abs=1e-4)
    assert after == pytest.approx(
        stack.evaluate(stack.load_adapter(variant.load_base(model), run.folder), rows), abs=1e-4
    )


def test_rslora_is_saved_as_a_plain_alpha_and_resumes_and_continues_with_the_same_config(tiny_model, tmp_path):
    settings = {"adapter.rslora": True, "adapter.rank": 3, "adapter.alpha": 5, "data.eval": tmp_path / "train.jsonl"}
    job = Job(tmp_path, tiny_model, ROWS, {**TRAINING, **settings})
    whole = job.train()
    config = json.loads((whole.folder / "adapter_config.json").read_text())
    assert (config["use_rslora"], config["lora_alpha"] / config["r"]) == (False, pytest.approx(5 / 3**0.5))
    job.call("train", flags=["--stop-after", 2], code=75)
    job.call("train")
    assert contents(job.output)["adapter_model.safetensors"] == contents(whole.folder)["adapter_model.safetensors"]
    continued = job.train({"adapter.init_from": whole.folder})
    assert continued.column("eval_loss")[0] == pytest.approx(whole.column("eval_loss")[-1], abs=1e-5)


@pytest.mark.parametrize("second", ["lora", "dora"])
@pytest.mark.parametrize("first", ["lora", "dora"])
def test_a_chain_on_nf4_is_the_trained_model_and_loads_alone_in_peft(tiny_model, tmp_path, first, second):
    job = Job(tmp_path, tiny_model, ROWS, {**TRAINING, "data.eval": tmp_path / "train.jsonl"})
    earlier = job.train({"adapter.type": first, "adapter.rank": 3, "adapter.targets": ["q_proj", "v_proj", "up_proj"]})
    as_adapter = job.evaluate(adapter=earlier.folder)["loss"]
    assert job.evaluate({"model.path": earlier.folder}, ranks=2)["loss"] == pytest.approx(as_adapter, abs=1e-4)

    on_top = {"model.path": earlier.folder, "adapter.type": second, "adapter.rank": 4, "adapter.dropout": 0.2}
    on_top |= {"adapter.rslora": True, "adapter.targets": ["v_proj", "up_proj", "down_proj"]}
    run = job.train(on_top, ranks=2)
    assert job.train({**on_top, "distributed.kernels": "reference"}).losses == pytest.approx(run.losses, abs=1e-4)
    before, after = run.column("eval_loss")
    assert before == pytest.approx(as_adapter, abs=1e-4)
    assert after < before - 0.1

    assert job.evaluate(on_top, adapter=run.folder)["loss"] == pytest.approx(after, abs=1e-4)

    config = json.loads((run.folder / "adapter_config.json").read_text())
    assert (config["r"], config["base_model_name_or_path"]) == (7, str(tiny_model))
    alone = stack.load_adapter(stack.load_base(tiny_model), run.folder)
    assert stack.evaluate(alone, ROWS) == pytest.approx(after, abs=1e-4)
    stack.assert_same_logits(merged(run.folder, quantized=True), alone, ROWS, 1e-3)


def test_chains_on_the_embeddings_of_a_tied_base(tmp_path):
    model = stack.make_model(tmp_path / "model", **TIED)
    job = Job(tmp_path, model, [{"text": "a <a> b"}], {**TRAINING, "data.eval": tmp_path / "train.jsonl"})
    idle_head = job.train({"adapter.targets": ["lm_head"], "train.learning_rate": 0}).folder
    tokens = job.train({"tokenizer.add_tokens": ["<a>"]})
    both = job.evaluate({"model.base_adapters": [idle_head, tokens.folder]})
    assert both["loss"] == pytest.approx(tokens.column("eval_loss")[-1], abs=1e-4)

    run = job.train({"model.path": idle_head, "adapter.targets": ["lm_head"]})
    tokenizer = stack.byte_tokenizer()
    rows = [{"input_ids": [*tokenizer("a <a> b").input_ids, tokenizer.eos_token_id]}]
    alone = stack.load_adapter(stack.load_base(model), run.folder)
    assert stack.evaluate(alone, rows) == pytest.approx(run.column("eval_loss")[-1], abs=TOLERANCE)


def test_a_head_that_peft_saved_alone_on_a_tied_base_continues_and_is_repaired_as_it_was(tmp_path):
    model = stack.make_model(tmp_path / "model", **TIED)
    adapter = stack.make_adapter(stack.load_base(model), tmp_path / "adapter", modules_to_save=["lm_head"])
    job = Job(tmp_path, model, ROWS, {"adapter.modules_to_save": ["lm_head"], "data.eval": tmp_path / "train.jsonl"})
    expected = job.train({"adapter.init_from": adapter}).column("eval_loss")[0]
    (adapter / "adapter_config.json").unlink()
    peftrun("inspect-adapter", adapter, "--repair", tmp_path / "repaired", "--set", "alpha=8")
    assert job.evaluate(adapter=tmp_path / "repaired")["loss"] == pytest.approx(expected, abs=1e-5)


def test_a_chain_of_three_with_ssf_in_it_is_saved_as_one(tmp_path):
    model = stack.make_model(tmp_path / "model", attention_bias=True)
    job = Job(tmp_path, model, ROWS, {**TRAINING, "data.eval": tmp_path / "train.jsonl"})
    dora = job.train({"adapter.type": "dora", "adapter.targets": ["q_proj", "up_proj"]})
    ssf = job.train({"adapter.type": "ssf", "adapter.targets": ["q_proj", "down_proj", "norm"]})
    run = job.train(
        {"model.base_adapters": [dora.folder, ssf.folder], "adapter.targets": ["q_proj", "v_proj"]}, ranks=2
    )
    trained = run.column("eval_loss")[-1]
    assert stack.evaluate(merged(run.folder, quantized=True), ROWS) == pytest.approx(trained, abs=1e-4)
    assert job.train({"adapter.init_from": run.folder}).column("eval_loss")[0] == pytest.approx(trained, abs=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"adapter.type": "ssf", "adapter.targets": r".*(_proj|norm)", "adapter.modules_to_save": ["lm_head"]},
        {"adapter.type": "dora", "adapter.targets": [*EMBEDDINGS, "k_proj"], "adapter.dropout": 0.3},
        {"adapter.modules_to_save": ["norm", "down_proj"]},
    ],
    ids=["ssf", "dora on the embeddings", "saved modules"],
)
def test_a_new_adapter_starts_as_the_identity_and_ranks_and_kernels_agree(tmp_path, settings):
    model = stack.make_model(tmp_path / "model", **TIED, **BIASED)
    job = Job(tmp_path, model, ROWS, {**TRAINING, **settings, "model.quantization": "none", "train.batch_size": 8})
    run = job.train({"train.epochs": 4}, ranks=3)
    assert run.losses[0] == pytest.approx(job.evaluate()["loss"], abs=1e-5)
    plain = job.train({"train.epochs": 4, "distributed.kernels": "reference", "train.micro_batch_tokens": 20})
    assert run.losses == pytest.approx(plain.losses, abs=1e-4)
    assert run.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=1e-3)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("saved", [[], ["embed_tokens"]], ids=["rows", "saved"])
def test_new_tokens_start_at_the_mean_are_trained_and_reach_peft_and_the_merge(tmp_path, tied, saved):
    # The tokenizer has 258 tokens, so one new row lies within the embeddings and two beyond them.
    model = stack.make_model(tmp_path / "model", vocab_size=259, tie_word_embeddings=tied)
    texts = ["<a> one <b>", "two <b> <a> <a>"]
    settings = {
        "tokenizer.add_tokens": ["<a>", "<b>"],
        "tokenizer.eos_token": "<end>",
        "adapter.modules_to_save": saved,
    }
    job = Job(tmp_path, model, [{"text": text} for text in texts], {**TRAINING, **settings})
    run = job.train({"data.eval": job.data, "train.epochs": 5}, ranks=2)

    tokenizer = transformers.AutoTokenizer.from_pretrained(run.folder)
    assert tokenizer.convert_tokens_to_ids(["<a>", "<b>", tokenizer.eos_token]) == [258, 259, 260]
    rows = [{"input_ids": [*tokenizer(text).input_ids, 260]} for text in texts]
    base = stack.load_base(model)
    base.resize_token_embeddings(261, mean_resizing=False)
    for table in [base.get_input_embeddings(), base.get_output_embeddings()]:
        table.weight.data[258:] = table.weight.data[:258].mean(0)
    before, after = run.column("eval_loss")
    assert before == pytest.approx(stack.evaluate(base, rows), abs=TOLERANCE)

    tensors = load_file(run.folder / "adapter_model.safetensors")
    embeddings = {name: tensor for name, tensor in tensors.items() if "proj" not in name}
    assert all(not tensor[-1].equal(tensor[-2]) for tensor in embeddings.values())
    assert saved or all(tensor.shape == (3, 40) for tensor in embeddings.values())
    loaded = peft.PeftModel.from_pretrained(base, run.folder)
    assert stack.evaluate(loaded, rows) == pytest.approx(after, abs=TOLERANCE)
    result = merged(run.folder, quantized=True)
    stack.assert_same_logits(result, loaded, rows, 1e-3)
    assert result.generation_config.eos_token_id[0] == result.config.eos_token_id == 260

    assert job.evaluate({"tokenizer.path": model}, adapter=run.folder)["loss"] == pytest.approx(after, abs=1e-4)
    plain = Job(tmp_path / "plain", run.folder, [{"text": text} for text in texts], TRAINING)
    assert plain.evaluate()["loss"] == pytest.approx(after, abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "part"),
    [
        ({"adapter.modules_to_save": ["lm_haed"]}, "lm_head"),
        ({"adapter.modules_to_save": ["q_proj"], "adapter.targets": ["q_proj"]}, "also trained in full"),
        ({"adapter.targets": ["norm"]}, "matches no layer"),
        ({"adapter.type": "ssf", "adapter.dropout": 0.1}, "adapter.dropout"),
        ({"adapter.targets": ["lm_head"], "tokenizer.add_tokens": ["<a>"]}, "modules_to_save"),
    ],
)
def test_settings_that_cannot_work_are_refused(job, overrides, part):
    write_jsonl(job.data, [{"text": "words"}])
    assert part in job.refusal(overrides)
