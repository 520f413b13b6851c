"""A sweep's trials on emulated GPUs, where they share dequantized weights."""

import families
import pytest
import python_stack as stack
from emulation import ON_CPU, emulator, read_trace
from harness import Job, Run


@pytest.mark.parametrize(
    ("offload", "grid"),
    [("none", {"adapter.type": ["dora", "lora"]}), ("weights", {"adapter.rank": [4, 8]})],
    ids=["kept", "a block at a time"],
)
def test_trials_follow_the_cpus_and_score_their_answers(tmp_path, offload, grid):
    model = families.make_model(tmp_path / "model", "llama", num_hidden_layers=1)
    training = {"train.batch_size": 4, "train.epochs": 2, "train.learning_rate": 1e-2, "train.warmup": 0}
    scoring = {"data.eval": 1, "eval.scorers": "exact_match", "eval.max_tokens": 2, "distributed.offload": offload}
    rows = [{**row, "labels": [-100] * 2 + row["input_ids"][2:]} for row in stack.token_rows(5, longest=8)]
    job = Job(tmp_path, model, rows, {**training, **scoring, "model.dtype": "float32"})

    def sweep(name, overrides=None, **options):
        job.call("sweep", {"sweep": grid, "output.dir": tmp_path / name, **(overrides or {})}, **options)
        return [Run(folder, None) for folder in sorted((tmp_path / name).glob("trial-*"))]

    for run, expected in zip(sweep("gpu", env=emulator(order="late")), sweep("cpu", ON_CPU), strict=True):
        assert expected.losses[0] - expected.losses[-1] > 0.1
        assert run.losses == pytest.approx(expected.losses, abs=1e-4)
        assert run.column("samples") == expected.column("samples")


def test_a_block_is_dequantized_once_for_all_trials(tmp_path):
    model = families.make_model(tmp_path / "model", "llama", num_hidden_layers=2)
    settings = {"train.batch_size": 8, "train.max_steps": 3, "data.eval": 1, "distributed.offload": "weights"}
    job = Job(tmp_path, model, stack.token_rows(9), settings)

    def unpacked_bytes(alphas):
        folder = tmp_path / str(len(alphas))
        folder.mkdir()
        overrides = {"sweep.adapter.alpha": alphas, "adapter.rank": 1, "output.dir": folder / "output"}
        job.call("sweep", overrides, env=emulator(dry=True, trace=folder, traffic=True))
        return sum(launch["bytes"] for launch in read_trace(folder).steps()[-1].launches("unpack"))

    assert unpacked_bytes([1, 2, 3, 4]) < 1.5 * unpacked_bytes([1])
