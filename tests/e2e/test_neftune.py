"""train.neftune_alpha, against transformers' own hook when that is given our random numbers."""

import families
import numpy as np
import pytest
import python_stack as stack
import torch
from adapter_variants import TRAINING
from harness import Float32Job
from preferences import DPO, START_LOSS, reference_log_probabilities, text_pairs
from transformers.integrations.neftune import activate_neftune

ALPHA = 15
ROWS = stack.token_rows(4)
SETTINGS = {"model.quantization": "none", "data.shuffle": False, "train.neftune_alpha": ALPHA}


def mix_bits(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    for shift, multiplier in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        value = (value ^ value >> shift) * multiplier % 2**64
    return value ^ value >> 31


def derive_key(key, *parts):
    for part in parts:
        for index in part.encode() if isinstance(part, str) else [part]:
            key = mix_bits(mix_bits(key) + index)
    return key


def draws(sequence_keys, width):
    """Uniform in [0, 1), [tokens, width], from the key of each token's sequence."""

    def scramble(bits):
        for shift, multiplier in [(16, 0x7FEB352D), (15, 0x846CA68B)]:
            bits = (bits ^ bits >> shift) * multiplier % 2**32
        return bits ^ bits >> 16

    token_keys = [derive_key(key, position) ^ derive_key(0, "noise") for position, key in enumerate(sequence_keys)]
    keys = np.array(token_keys, np.uint64)[:, None]
    return torch.tensor(scramble(scramble(np.arange(width, dtype=np.uint64) ^ keys % 2**32) ^ keys >> 32) / 2**32)


def add_noise(model, monkeypatch, sequences):
    """Each forward pass in training takes the next of `sequences`, which are as draws() takes them."""
    remaining = iter(sequences)

    def uniform(zeros, low, high):
        return zeros + low + (high - low) * draws(next(remaining), zeros.size(-1)).float()

    monkeypatch.setattr(torch.Tensor, "uniform_", uniform)
    activate_neftune(model, ALPHA)


# Gemma scales its embeddings before the noise, and Granite after it.
@pytest.mark.parametrize("family", ["llama", "gemma2", "granite"])
def test_training_follows_transformers_and_evaluation_has_no_noise(tmp_path, monkeypatch, family):
    model = families.make_model(tmp_path / "model", family, num_hidden_layers=1)
    start = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "start")
    settings = {**TRAINING, **SETTINGS, "adapter.init_from": start, "data.eval": tmp_path / "train.jsonl"}
    run = Float32Job(tmp_path, model, ROWS, settings).train({"train.gradient_checkpointing": family == "llama"})

    expected = stack.load_adapter(stack.load_base(model, "none"), start)
    clean = stack.evaluate(expected, ROWS)
    keys = [
        [derive_key(42, "dropout", step, slot)] * len(row["input_ids"])
        for step in range(2)
        for slot, row in enumerate(ROWS)
    ]
    add_noise(expected, monkeypatch, keys)
    history = stack.train(expected, [ROWS] * 2, 1e-2)
    assert run.losses == pytest.approx(history["loss"], abs=2e-5)
    assert run.losses[0] != pytest.approx(clean, abs=2e-4)
    assert run.column("grad_norm") == pytest.approx(history["grad_norm"], rel=1e-4)
    assert run.column("eval_loss") == pytest.approx([clean, stack.evaluate(expected, ROWS)], abs=1e-4)


def test_a_pair_shares_its_prompts_noise_and_the_reference_model_has_none(tiny_model, tmp_path, monkeypatch):
    pairs = [{"prompt": "abcdef:", "chosen": "ae", "rejected": "bcdfgbcdfg"}, *text_pairs(1)]
    run = Float32Job(tmp_path, tiny_model, pairs, {**DPO, **SETTINGS}).train()
    line = {name: run.column(name)[0] for kind in ["logp", "reward"] for name in [f"{kind}_chosen", f"{kind}_rejected"]}
    tokenizer, model = stack.byte_tokenizer(), stack.load_base(tiny_model, "none")

    def scores():
        """The two sides' means. Each side is padded to the longer, as in a batch of one pair."""
        found = []
        for pair in pairs:
            first = len(pair["prompt"])
            sides = [
                [*tokenizer(pair["prompt"] + pair[side]).input_ids, tokenizer.eos_token_id]
                for side in ["chosen", "rejected"]
            ]
            for ids in sides:
                logits = stack.logits(model, {"input_ids": ids + [0] * (max(map(len, sides)) - len(ids))})
                found.append(
                    -torch.nn.functional.cross_entropy(
                        logits[first - 1 : len(ids) - 1], torch.tensor(ids[first:]), reduction="sum"
                    )
                )
        return torch.stack(found).view(-1, 2).mean(0).tolist()

    assert reference_log_probabilities(line) == pytest.approx(scores(), abs=1e-3)
    keys = []
    for slot, pair in enumerate(pairs):
        chosen, shared = derive_key(42, "dropout", 0, slot), len(pair["prompt"]) - 1
        length = len(pair["prompt"]) + max(len(pair["chosen"]), len(pair["rejected"])) + 1
        keys += [[chosen] * length, [chosen] * shared + [derive_key(chosen, "rejected")] * (length - shared)]
    add_noise(model.train(), monkeypatch, keys)
    assert [line["logp_chosen"], line["logp_rejected"]] == pytest.approx(scores(), abs=1e-3)
    assert run.losses[0] != pytest.approx(START_LOSS, abs=1e-3)
