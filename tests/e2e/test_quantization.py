"""NF4, FP4 and int8 against bitsandbytes, and the checkpoints that it saves."""

import json
import shutil
import subprocess

import bitsandbytes
import families
import pytest
import python_stack as stack
import torch
from adapter_variants import TRAINING
from harness import Float32Job as Job
from harness import edit_json, edit_tensors, only_error, peftrun
from safetensors.torch import load_file

ROWS = stack.token_rows(8)


def our_codes_and_scales(kind, matrix, code_bytes, scales):
    packed = subprocess.run(
        ["probe_quant", kind, *map(str, matrix.shape)], input=matrix.numpy().tobytes(), capture_output=True, check=True
    )
    data = torch.frombuffer(bytearray(packed.stdout), dtype=torch.uint8)
    return data[:code_bytes], data[-(-code_bytes // 256) * 256 :].view(torch.float32)[:scales]


@pytest.mark.parametrize("kind", ["nf4", "fp4", "int8"])
def test_codes_equal_bitsandbytes(kind):
    torch.manual_seed(0)
    matrix = torch.randn(333, 202) * torch.rand(333, 1)
    if kind == "int8":
        codes, scales, _ = bitsandbytes.functional.int8_vectorwise_quant(matrix.half())
        codes = codes.view(torch.uint8)
    else:
        codes, state = bitsandbytes.functional.quantize_4bit(matrix, blocksize=64, quant_type=kind)
        scales = state.absmax
    our_codes, our_scales = our_codes_and_scales(kind, matrix, codes.numel(), scales.numel())

    def comparable(data):
        """FP4 has two zeros, and bitsandbytes' CPU and CUDA kernels choose between them differently."""
        nibbles = torch.stack([data.flatten() >> 4, data.flatten() & 15])
        return nibbles.masked_fill(nibbles == 8, 0) if kind == "fp4" else nibbles

    assert torch.equal(our_scales, scales)
    assert torch.equal(comparable(our_codes), comparable(codes))


def weight_only_loss(model):
    """In eval mode bitsandbytes would also quantize int8's activations."""
    with torch.no_grad():
        return stack.mean_loss(model.train(), ROWS).item()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"quantization": "nf4", "storage": torch.bfloat16}),
        ("gemma3", {"quantization": "fp4", "double_quant": False}),
        ("gpt2", {"quantization": "fp4"}),
        ("qwen2", {"quantization": "int8"}),
    ],
)
def test_saved_checkpoints_give_the_same_loss_and_merge_into_plain_models(tmp_path, family, options):
    # Wide enough for a weight to take several blocks of scales, and several slabs of a merge.
    original = families.make_model(
        tmp_path / "original", family, **({"intermediate_size": 3400} if family == "llama" else {})
    )
    base = stack.load_base(original, **options)
    base.save_pretrained(tmp_path / "model")
    expected = weight_only_loss(base)

    job = Job(
        tmp_path, tmp_path / "model", ROWS, {**TRAINING, "data.eval": tmp_path / "train.jsonl", "adapter.type": "dora"}
    )
    own = {
        "model.path": original,
        "model.quantization": options["quantization"],
        "model.double_quant": options.get("double_quant"),
    }
    assert job.evaluate(own)["loss"] == pytest.approx(expected, abs=5e-4)

    run = job.train({"output.merged": True}, ranks=2)
    before, after = run.column("eval_loss")
    assert before == pytest.approx(expected, abs=1e-4)
    assert json.loads((run.folder / "peftrun.json").read_text())["base"]["quantization"] == options["quantization"]
    assert "quantizing this merge again" in run.result.stderr
    assert "quantization_config" not in json.loads((run.folder / "merged/config.json").read_text())
    assert stack.evaluate(stack.load_merged(run.folder / "merged"), ROWS) == pytest.approx(after, abs=1e-4)


def test_faults_in_quantized_checkpoints_are_named(job, tiny_model, tmp_path):
    stack.load_base(tiny_model).save_pretrained(tmp_path / "whole")
    weight = "model.layers.1.mlp.up_proj.weight"
    state = f"{weight}.quant_state.bitsandbytes__nf4"
    text = bytes(load_file(tmp_path / "whole/model.safetensors")[state].tolist()).replace(b": 64", b": 32")
    faults = {
        "lacks its": lambda tensors: tensors.pop(f"{weight}.nested_absmax"),
        "has 10 bytes": lambda tensors: tensors.update({weight: tensors[weight][:10].clone()}),
        "only 64": lambda tensors: tensors.update({state: torch.tensor(list(text), dtype=torch.uint8)}),
    }
    for number, (cause, edit) in enumerate(faults.items()):
        model = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        edit_tensors(model / "model.safetensors", edit)
        message = job.refusal({"model.path": model})
        assert weight in message and cause in message

    adapter = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "adapter")
    flags = ["--base", tmp_path / "whole", "--onto", "original", "--output", tmp_path / "out"]
    assert "already quantized" in only_error(peftrun("merge", adapter, *flags, code=2))
    edit_json(tmp_path / "whole/config.json", quantization_config={"quant_method": "aqlm"})
    assert "'aqlm'" in job.refusal({"model.path": tmp_path / "whole"})
