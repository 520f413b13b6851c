"""The result depends on the config alone: not on ranks, micro-batches, recomputation, offload or kernels."""

import math

import pytest
import python_stack as stack
import torch
from harness import Float32Job
from safetensors.torch import load_file, save_file

TOLERANCE = 1e-4


@pytest.fixture(scope="module", params=["lora", "dora"])
def baseline(request, tiny_model, tmp_path_factory):
    """Two epochs with dropout and shuffling, on one rank."""
    settings = {
        "adapter.type": request.param,
        "adapter.rank": 3,
        "adapter.dropout": 0.2,
        "data.eval": 3,
        "train.batch_size": 7,
        "train.epochs": 2,
        "train.learning_rate": 1e-2,
    }
    job = Float32Job(tmp_path_factory.mktemp("invariance"), tiny_model, stack.token_rows(26), settings)
    return job, job.train()


# test_mixes.py draws the layouts of up to three ranks.
LAYOUTS = {
    "five ranks, small micro-batches, recomputation": (
        5,
        {"train.micro_batch_tokens": 16, "train.gradient_checkpointing": True},
    ),
    "two groups of two, with offload": (4, {"distributed.shard_over": 2, "distributed.offload": "both"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_curve_is_the_same(baseline, layout):
    job, expected = baseline
    ranks, overrides = LAYOUTS[layout]
    run = job.train(overrides, ranks=ranks)
    assert len(run.losses) == 8
    assert run.losses == pytest.approx(expected.losses, abs=TOLERANCE)
    assert run.column("eval_loss") == pytest.approx(expected.column("eval_loss"), abs=TOLERANCE)
    assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=1e-3)


@pytest.mark.parametrize("change", [{"adapter.dropout": 0}, {"data.shuffle": False}, {"train.seed": 1}])
def test_the_comparison_sees_dropout_order_and_seed(baseline, change):
    job, expected = baseline
    assert job.train(change).losses != pytest.approx(expected.losses, abs=10 * TOLERANCE)


def test_a_repeat_gives_the_same_bytes(baseline):
    job, first = baseline
    second = job.train()
    for name in ["adapter_model.safetensors", "adapter_config.json"]:
        assert (second.folder / name).read_bytes() == (first.folder / name).read_bytes()


def test_accumulation_adds_no_gathers_and_groups_divide_them(job):
    def gathered(ranks, overrides=None):
        return job.train(overrides, ranks=ranks).column("gathered_bytes")[0]

    two = gathered(2)
    assert two > 0
    assert gathered(2, {"train.micro_batch_tokens": 1}) == two
    assert gathered(4, {"distributed.shard_over": 2}) == two
    assert gathered(2, {"distributed.shard_over": 1}) == 0


@pytest.mark.parametrize(("count", "ranks"), [(7, 3), (1, 4)])
def test_each_row_is_used_once_though_ranks_outnumber_or_do_not_divide_them(tiny_model, tmp_path, count, ranks):
    rows = stack.token_rows(count)
    targets = sum(label != -100 for row in rows for label in row["labels"])
    expected = stack.evaluate(stack.load_base(tiny_model, "none"), rows)
    job = Float32Job(tmp_path, tiny_model, rows, {"model.quantization": "none", "adapter.type": "dora"})
    result = job.evaluate(ranks=ranks)
    assert result == {"loss": pytest.approx(expected, abs=1e-5), "examples": count, "target_tokens": targets}
    run = job.train(ranks=ranks)
    assert run.losses == pytest.approx([expected], abs=1e-5)
    assert run.column("tokens") == [sum(len(row["input_ids"]) for row in rows)]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_nine_rows_in_batches_of_four_for_three_epochs_are_nine_steps(tiny_model, tmp_path, ranks):
    rows = [{"input_ids": [i, 2, 3]} for i in range(9)]
    run = Float32Job(tmp_path, tiny_model, rows, {"train.batch_size": 4, "train.epochs": 3}).train(ranks=ranks)
    assert run.column("tokens") == [12, 12, 3] * 3
    expected = [0] + [1e-4 * (1 + math.cos(math.pi * step / 8)) for step in range(8)]
    assert run.column("learning_rate") == pytest.approx(expected, rel=1e-9)


def make_unigram_model(folder, losses):
    """A model under which token i always has loss losses[i]."""
    stack.make_model(folder)
    tensors = load_file(folder / "model.safetensors")
    probabilities = torch.tensor([math.exp(-loss) for loss in losses])
    others = stack.VOCABULARY - len(losses)
    probabilities = torch.cat([probabilities, ((1 - probabilities.sum()) / others).expand(others)])
    for name, tensor in tensors.items():
        tensor.fill_(0 if "proj" in name else 1)
    tensors["lm_head.weight"] *= probabilities.log()[:, None] / stack.TINY["hidden_size"]
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(("ranks", "micro_batch_tokens"), [(1, 100), (1, 1), (2, 100)])
def test_the_loss_is_the_mean_over_targets_not_over_micro_batches(tmp_path, ranks, micro_batch_tokens):
    model = make_unigram_model(tmp_path / "model", [4, 1])
    job = Float32Job(tmp_path, model, [{"input_ids": [5, 0]}, {"input_ids": [5] + [1] * 9}])
    overrides = {"train.micro_batch_tokens": micro_batch_tokens}
    assert job.train(overrides, ranks=ranks).losses == pytest.approx([1.3], abs=1e-5)
    assert job.evaluate(overrides, ranks=ranks)["loss"] == pytest.approx(1.3, abs=1e-5)


def test_a_packed_row_does_not_see_its_neighbour(tiny_model, tmp_path):
    def total(rows):
        result = Float32Job(tmp_path, tiny_model, rows).evaluate()
        return result["loss"] * result["target_tokens"]

    second = {"input_ids": [7, 8, 9, 10]}
    for first in [{"input_ids": [1, 2, 3, 4, 5, 6]}, {"input_ids": [200, 100, 50, 25, 12, 6]}]:
        assert total([first, second]) - total([first]) == pytest.approx(total([second]), abs=TOLERANCE)
