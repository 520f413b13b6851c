"""Computing in 16 bits, with float32 trainables."""

import pytest
import python_stack as stack
import torch
from harness import FLOAT32, Job, only_error
from safetensors.torch import load_file, save_file

SETTINGS = {"adapter.type": "dora", "train.batch_size": 8, "train.max_steps": 8, "train.learning_rate": 3e-3}


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 3e-2), ("float16", 4e-3)])
@pytest.mark.parametrize("quantization", ["nf4", "none"])
def test_16_bits_follow_the_float32_curve(tiny_model, tmp_path, dtype, tolerance, quantization):
    job = Job(tmp_path, tiny_model, stack.token_rows(8), {**SETTINGS, "model.quantization": quantization})
    exact = job.train(FLOAT32)
    assert exact.losses[0] - exact.losses[-1] > 1
    run = job.train({"model.dtype": dtype}, ranks=2)
    assert run.losses == pytest.approx(exact.losses, abs=tolerance)
    assert run.losses != pytest.approx(exact.losses, abs=1e-6)
    assert run.column("grad_norm") == pytest.approx(exact.column("grad_norm"), rel=tolerance)
    assert {tensor.dtype for tensor in load_file(run.folder / "adapter_model.safetensors").values()} == {torch.float32}


def scaled_model(folder, name, factor):
    stack.make_model(folder)
    tensors = load_file(folder / "model.safetensors")
    tensors[name] *= factor
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("ranks", [1, 3])
def test_all_ranks_skip_a_step_that_overflows_on_one(tmp_path, ranks):
    # One row, so one rank has all the gradient. A large head makes that overflow until the scale has come down.
    model = scaled_model(tmp_path / "model", "lm_head.weight", 20)
    settings = {**SETTINGS, "model.dtype": "float16", "train.max_steps": 14, "train.warmup": 0}
    run = Job(tmp_path, model, [{"input_ids": [1, 2, 3]}], settings).train(ranks=ranks)
    skipped = run.column("skipped").index(False)
    assert skipped > 0
    assert run.column("loss_scale")[: skipped + 1] == [16384 / 2**step for step in range(skipped + 1)]
    assert len(set(run.losses[: skipped + 1])) == 1
    assert run.losses[-1] < run.losses[0]
    assert run.result.stderr.count("step 1 was skipped") == 1
    assert all(tensor.isfinite().all() for tensor in load_file(run.folder / "adapter_model.safetensors").values())


def test_a_model_that_overflows_float16_stops_with_the_remedy(tmp_path):
    model = scaled_model(tmp_path / "model", "model.layers.0.post_attention_layernorm.weight", 1e4)
    job = Job(tmp_path, model, stack.token_rows(2), {"model.dtype": "float16", "train.max_steps": 20})
    assert "model.dtype" in only_error(job.call("train", ranks=2, code=1))
    assert not (job.output / "adapter_model.safetensors").exists()
    assert "every step overflowed" in only_error(job.call("train", {"train.max_steps": 3}, ["--overwrite"], code=1))
    assert "model.dtype" in only_error(job.call("eval", code=1))
