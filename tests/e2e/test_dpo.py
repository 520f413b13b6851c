"""DPO against plain PyTorch, and its reference under every kind of adapter."""

import families
import pytest
import python_stack as stack
import torch
import transformers
from harness import Float32Job, read_jsonl
from preferences import DPO, START_LOSS, answer_log_probabilities, reference_log_probabilities, text_pairs

PAIRS = text_pairs(10)
FIGURES = ["loss", "reward_chosen", "reward_rejected", "reward_accuracy", "logp_chosen", "logp_rejected"]


def test_the_smoothed_loss_reaches_trained_embeddings_as_in_pytorch(tiny_model, tmp_path):
    targets = {"target_modules": ["v_proj", "lm_head"], "modules_to_save": ["embed_tokens"]}
    adapter = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "sft", **targets)
    model = stack.load_adapter(stack.load_base(tiny_model), adapter)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, DPO["train.learning_rate"], weight_decay=0)
    reference = answer_log_probabilities(model, PAIRS[:4]).detach()
    losses, norms = [], []
    for _ in range(4):
        rises = answer_log_probabilities(model, PAIRS[:4]) - reference
        z = 0.3 * (rises[:, 0] - rises[:, 1])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(z, torch.full_like(z, 0.8))
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(parameters, 1).item())
        optimizer.step()
        optimizer.zero_grad()

    settings = {"adapter.init_from": adapter, "dpo.beta": 0.3, "dpo.label_smoothing": 0.2, "train.epochs": 4}
    run = Float32Job(tmp_path, tiny_model, PAIRS[:4], {**DPO, **settings, "train.schedule": "constant"}).train()
    assert run.losses == pytest.approx(losses, abs=1e-4)
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-3)


NEW_ADAPTERS = {
    "dora on the embeddings too": {"adapter.type": "dora", "adapter.targets": ["embed_tokens", "lm_head", "up_proj"]},
    "ssf and new tokens": {"adapter.type": "ssf", "tokenizer.add_tokens": ["ae", "bc"]},
    "saved modules and new tokens": {
        "adapter.modules_to_save": ["embed_tokens", "lm_head", "norm", "o_proj"],
        "tokenizer.add_tokens": ["ae", "bc"],
    },
}


@pytest.mark.parametrize("name", NEW_ADAPTERS)
def test_the_reference_is_the_model_at_the_start_in_training_and_in_eval(tiny_model, tmp_path, name):
    earlier = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "sft", use_dora=True)
    settings = {**DPO, **NEW_ADAPTERS[name], "model.base_adapters": [earlier], "data.eval": tmp_path / "train.jsonl"}
    job = Float32Job(tmp_path, tiny_model, PAIRS, settings)
    run = job.train()
    before, after = (line for line in read_jsonl(run.folder / "metrics.jsonl") if "eval_loss" in line)
    assert [before["eval_loss"], run.losses[0]] == pytest.approx([START_LOSS] * 2, abs=1e-6)
    assert after["eval_loss"] < START_LOSS - 0.02
    start = [before["eval_logp_chosen"], before["eval_logp_rejected"]]
    assert reference_log_probabilities(after, "eval_") == pytest.approx(start, abs=1e-4)
    measured = job.evaluate(adapter=run.folder)
    assert measured["examples"] == len(PAIRS)
    assert [measured[key] for key in FIGURES] == pytest.approx([after[f"eval_{key}"] for key in FIGURES], abs=1e-3)


def test_the_reference_adds_no_gathers_dropout_is_off_and_float16_follows(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, PAIRS, DPO)
    plain = job.train(ranks=2)
    sft = job.train({"train.objective": "sft", "data.columns": {"completion": "chosen"}}, ranks=2)
    assert plain.column("gathered_bytes") == sft.column("gathered_bytes")
    assert min(plain.column("gathered_bytes")) > 0
    chosen_targets = sft.column("target_tokens")[0]
    assert 4 * plain.column("logp_chosen")[0] == pytest.approx(-sft.losses[0] * chosen_targets, rel=1e-5)

    half = job.train({"adapter.dropout": 0.5, "model.dtype": "float16", "train.gradient_checkpointing": True})
    assert "adapter.dropout is off under DPO" in half.result.stderr
    assert not any(half.column("skipped"))
    assert half.losses == pytest.approx(plain.losses, abs=4e-3)
    assert half.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=1e-2)


@pytest.mark.parametrize(
    "family", ["gpt2", "phi3", "mixtral", "ministral3", "gemma4", "qwen3_5_text", "qwen4_exp_text"]
)
def test_a_shared_prompt_scores_as_two_would_whatever_positions_and_state_a_family_has(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    pair = {"prompt": "abcdefgh:", "chosen": "ae", "rejected": "bcdfgabcdfga"}  # One side is long for longrope.
    run = Float32Job(tmp_path, model, [pair, *PAIRS[:3]], {**DPO, "model.quantization": "none"}).train()
    plain = transformers.AutoModelForCausalLM.from_pretrained(model)
    expected = answer_log_probabilities(plain, [pair, *PAIRS[:3]]).mean(0).tolist()
    assert [run.column("logp_chosen")[0], run.column("logp_rejected")[0]] == pytest.approx(expected, abs=1e-4)
