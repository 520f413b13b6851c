"""peftrun against transformers + PEFT + bitsandbytes, from the same adapter, in float32."""

import json

import pytest
import python_stack as stack
import torch
from harness import Float32Job
from parity_cases import CASES, ROWS, TOLERANCE
from safetensors.torch import load_file


@pytest.mark.parametrize(("ranks", "overrides"), [(1, {}), (3, {"train.gradient_checkpointing": True})])
@pytest.mark.parametrize("name", list(CASES)[2:])
def test_variants_match_peft(reference, name, ranks, overrides):
    case = reference(name)
    case.check(case.job.train(overrides, ranks=ranks))


@pytest.mark.parametrize("name", ["qdora", "dora-unquantized-tied-with-biases"])
def test_reference_kernels_match_peft(reference, name):
    case = reference(name)
    overrides = {"distributed.kernels": "reference", "train.gradient_checkpointing": False}
    case.check(case.job.train(overrides, ranks=2))


def test_eval_matches_with_and_without_the_adapter(reference):
    case = reference("qdora")
    trained = case.job.folder / "trained"
    case.trained.save_pretrained(trained)
    adapted = stack.evaluate(case.trained, ROWS)
    bare = stack.evaluate(case.base(), ROWS)
    assert abs(adapted - bare) > 10 * TOLERANCE
    assert case.job.evaluate(adapter=trained, ranks=2)["loss"] == pytest.approx(adapted, abs=TOLERANCE)
    assert case.job.evaluate()["loss"] == pytest.approx(bare, abs=TOLERANCE)


@pytest.mark.parametrize("kind", ["lora", "dora"])
def test_a_new_adapter_starts_as_pefts_does(tiny_model, tmp_path, kind):
    job = Float32Job(tmp_path, tiny_model, stack.token_rows(8))
    run = job.train({"adapter.type": kind, "train.learning_rate": 0, "train.batch_size": 8})
    assert run.losses == pytest.approx([job.evaluate()["loss"]], abs=1e-5)

    config = stack.peft.LoraConfig(r=16, target_modules="all-linear", use_dora=kind == "dora")
    theirs = stack.peft.get_peft_model_state_dict(stack.peft.get_peft_model(stack.load_base(tiny_model), config))
    ours = load_file(run.folder / "adapter_model.safetensors")
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        if "lora_A" in name:
            uniform = tensor * tensor.shape[1] ** 0.5
            assert 0.95 < uniform.abs().max() <= 1
            assert uniform.std().item() == pytest.approx(3**-0.5, rel=0.1)
        else:
            torch.testing.assert_close(tensor, theirs[name].detach(), rtol=1e-3, atol=0)


LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
ROPES = {
    "default": {},
    "linear": {"factor": 4.0},
    "llama3": LLAMA3,
    "yarn": {"factor": 4.0, "original_max_position_embeddings": 32},
    "yarn-tuned": {
        "factor": 4.0,
        "original_max_position_embeddings": 32,
        "beta_fast": 4,
        "beta_slow": 0.5,
        "mscale": 2.0,
        "mscale_all_dim": 0.5,
        "truncate": False,
    },
}


@pytest.mark.parametrize("name", ROPES)
def test_rope_scaling_in_both_config_spellings(tmp_path, name):
    kind = name.split("-")[0]
    parameters = {"rope_type": kind, "rope_theta": 50.0, **ROPES[name]}
    model = stack.make_model(tmp_path / "model", rope_parameters=parameters, initializer_range=0.3)
    rows = stack.token_rows(4, longest=120)
    job = Float32Job(tmp_path, model, rows, {"model.quantization": "none"})
    new_spelling = job.evaluate()["loss"]
    assert new_spelling == pytest.approx(stack.evaluate(stack.load_base(model, "none"), rows), abs=2e-5)

    config = json.loads((model / "config.json").read_text())
    del config["rope_parameters"]
    config["torch_dtype"] = config.pop("dtype")
    config["rope_theta"] = 50.0
    config["rope_scaling"] = {"type": kind, **ROPES[name]} if ROPES[name] else None
    (model / "config.json").write_text(json.dumps(config))
    assert job.evaluate()["loss"] == new_spelling


def test_text_and_completion_rows_score_eos_though_it_is_the_pad_token(tiny_model, tmp_path):
    tokenizer = stack.byte_tokenizer()
    assert tokenizer.pad_token_id == tokenizer.eos_token_id
    base = stack.load_base(tiny_model)
    ids = [*tokenizer("héllo wörld").input_ids, tokenizer.eos_token_id]
    prompt = len(tokenizer("héllo").input_ids)
    for row, labels in [
        ({"text": "héllo wörld"}, [-100, *ids[1:]]),
        ({"prompt": "héllo", "completion": " wörld"}, [-100] * prompt + ids[prompt:]),
    ]:
        result = Float32Job(tmp_path, tiny_model, [row]).evaluate()
        assert result["target_tokens"] == sum(label != -100 for label in labels)
        expected = stack.evaluate(base, [{"input_ids": ids, "labels": labels}])
        assert result["loss"] == pytest.approx(expected, abs=TOLERANCE)
