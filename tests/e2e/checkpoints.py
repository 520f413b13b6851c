"""Writes a tiny model in each stored format, and reads it back through probe_weights.

A writer takes a float32 weight, and returns its tensors by their last name and the values that they stand for.
"""

import json
import re
import shutil
import subprocess
from functools import partial

import torch
from harness import edit_json, environment
from safetensors.torch import load_file, save_file

# Blocks of 32 x 64 are cut short in both directions.
SIZES = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "initializer_range": 0.1}
PROJECTIONS = r".*_proj\.weight"
WHOLE = 10**6
E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


class Groups:
    """The weights that share a scale. With `shuffled`, a group's columns are not neighbours."""

    def __init__(self, weight, rows, columns, shuffled=False):
        self.rows = torch.arange(weight.shape[0]) // rows
        self.columns = (torch.randperm if shuffled else torch.arange)(weight.shape[1]) // columns
        shape = (int(self.rows.max()) + 1, int(self.columns.max()) + 1)
        index = (self.rows[:, None] * shape[1] + self.columns).flatten()
        self.largest = torch.zeros(shape).flatten().scatter_reduce(0, index, weight.abs().flatten(), "amax").view(shape)

    def spread(self, grid):
        return grid.float()[self.rows][:, self.columns]


def powers_of_two(scales):
    """Rounded up, and their E8M0 bytes."""
    exponents = scales.log2().ceil()
    return exponents.exp2(), (exponents + 127).to(torch.uint8)


def pack_words(values, bits, order=None):
    """Along the last dimension, the first value lowest."""
    count = 32 // bits
    values = torch.nn.functional.pad(values.long(), (0, -values.shape[-1] % count)).unflatten(-1, (-1, count))
    return (values[..., order or list(range(count))] << bits * torch.arange(count)).sum(-1).int()


def fp8(weight, group, name="weight_scale", dtype=torch.float32, shape=None, extra=()):
    groups = Groups(weight, *group)
    if dtype == torch.float8_e8m0fnu:
        scales, stored = powers_of_two(groups.largest / 448)
        stored = stored.view(dtype)
    else:
        scales = stored = (groups.largest / 440).to(dtype)
    codes = (weight / groups.spread(scales)).to(E4M3)
    tensors = {"weight": codes, name: stored if shape is None else stored.view(shape)}
    return tensors | {key: torch.tensor(0.5) for key in extra}, codes.float() * groups.spread(scales)


def e2m1(weight, scales):
    codes = ((weight / scales)[..., None] - E2M1).abs().argmin(-1)
    return (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8), E2M1[codes] * scales


def mxfp4(weight):
    groups = Groups(weight, 1, 32)
    scales, stored = powers_of_two(groups.largest / 6)
    codes, values = e2m1(weight, groups.spread(scales))
    return {"weight_packed": codes, "weight_scale": stored}, values


def nvfp4(weight, modelopt=False):
    groups = Groups(weight, 1, 16)
    divisor = 6 * 440 / weight.abs().max()
    stored = (groups.largest / 6 * divisor).to(E4M3)
    factor = 1 / divisor
    codes, values = e2m1(weight, groups.spread(stored.float() * factor if modelopt else stored.float() / divisor))
    if modelopt:
        return {"weight": codes, "weight_scale": stored, "weight_scale_2": factor, "input_scale": factor + 1}, values
    return {"weight_packed": codes, "weight_scale": stored, "weight_global_scale": divisor.view(1)}, values


def integers(weight, bits, size, symmetric, shuffled=False, dtype=torch.float16):
    """Unsigned codes, their grids of scales and zero points, each column's group, and the values."""
    groups = Groups(weight, 1, size, shuffled)
    scales = (groups.largest / 2 ** (bits - 1)).to(dtype)
    zeros = torch.full(scales.shape, 2 ** (bits - 1))
    if not symmetric:
        zeros += torch.randint(-2, 3, scales.shape)
        zeros[1, 0], zeros[2, 0] = 0, 2**bits - 1
    codes = (weight / groups.spread(scales) + groups.spread(zeros)).round().clamp(0, 2**bits - 1).long()
    return codes, scales, zeros, groups.columns.int(), (codes - groups.spread(zeros)) * groups.spread(scales)


def gptq(weight, bits=4, size=32, symmetric=False, shuffled=False, v1=True):
    codes, scales, zeros, order, values = integers(weight, bits, size, symmetric, shuffled)
    qzeros = pack_words(zeros.T, bits) - (pack_words(torch.ones_like(zeros.T), bits) if v1 else 0)
    tensors = {"qweight": pack_words(codes, bits).T, "qzeros": qzeros, "scales": scales.T, "g_idx": order}
    return tensors | ({"bias": torch.zeros(len(weight), dtype=torch.float16)} if v1 else {}), values


def awq(weight):
    codes, scales, zeros, _, values = integers(weight, 4, 32, symmetric=False)
    pack = partial(pack_words, bits=4, order=[0, 2, 4, 6, 1, 3, 5, 7])
    return {"qweight": pack(codes.T), "qzeros": pack(zeros.T), "scales": scales.T}, values


def compressed_integers(weight, bits=4, size=32, symmetric=True, shuffled=False, packed=True):
    codes, scales, zeros, order, values = integers(weight, bits, size, symmetric, shuffled, torch.bfloat16)
    if packed:
        tensors = {"weight_packed": pack_words(codes, bits), "weight_shape": torch.tensor(weight.shape)}
        zeros = pack_words(zeros.T, bits).T
    else:
        tensors = {"weight": (codes - 128).to(torch.int8)}
        zeros = (zeros - 128).to(torch.int8)
    tensors |= {"weight_scale": scales} | ({} if symmetric else {"weight_zero_point": zeros})
    return tensors | ({"weight_g_idx": order} if shuffled else {}), values


def compressed(layout, activations=None, **weights):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": group}}


FLOAT8 = {"type": "float", "num_bits": 8}
FLOAT4 = {"type": "float", "num_bits": 4}
INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}
# Each has a quantization_config and a writer.
FORMATS = {
    "fp8 blocks": (
        {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [32, 64]},
        partial(fp8, group=(32, 64), name="weight_scale_inv"),
    ),
    "fp8 ue8m0": (
        {"quant_method": "fp8", "weight_block_size": [16, 32], "scale_fmt": "ue8m0"},
        partial(fp8, group=(16, 32), name="weight_scale_inv", dtype=torch.float8_e8m0fnu),
    ),
    "fp8 static": (
        {"quant_method": "fp8", "weight_block_size": None, "activation_scheme": "static"},
        partial(
            fp8,
            group=(WHOLE, WHOLE),
            name="weight_scale_inv",
            dtype=torch.bfloat16,
            shape=(),
            extra=["activation_scale"],
        ),
    ),
    "fbgemm": ({"quant_method": "fbgemm_fp8"}, partial(fp8, group=(1, WHOLE))),
    "modelopt fp8": (
        {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_scheme": FLOAT8},
        partial(fp8, group=(WHOLE, WHOLE), shape=(), extra=["input_scale", "k_scale"]),
    ),
    "modelopt fp8 channels": (
        {"quant_method": "modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"},
        partial(fp8, group=(1, WHOLE), shape=(-1,)),
    ),
    "modelopt nvfp4": ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, partial(nvfp4, modelopt=True)),
    "compressed fp8 channels": (
        compressed("float-quantized", FLOAT8, strategy="channel", **FLOAT8),
        partial(fp8, group=(1, WHOLE), dtype=torch.bfloat16),
    ),
    "compressed fp8 blocks": (
        compressed("float-quantized", FLOAT8, strategy="block", block_structure=[32, 64], **FLOAT8),
        partial(fp8, group=(32, 64), dtype=torch.bfloat16),
    ),
    "compressed mxfp4": (compressed("mxfp4-pack-quantized", strategy="group", group_size=32, **FLOAT4), mxfp4),
    "compressed nvfp4": (compressed("nvfp4-pack-quantized", strategy="tensor_group", group_size=16, **FLOAT4), nvfp4),
    "compressed int4": (compressed("pack-quantized", **INT4), compressed_integers),
    "compressed int4 actorder": (
        compressed("pack-quantized", symmetric=False, actorder="group", **INT4),
        partial(compressed_integers, symmetric=False, shuffled=True),
    ),
    "compressed int8 packed": (
        compressed("pack-quantized", num_bits=8, strategy="channel"),
        partial(compressed_integers, bits=8, size=WHOLE),
    ),
    "compressed int8": (
        compressed("int-quantized", {"num_bits": 8}, num_bits=8, strategy="channel", symmetric=False),
        partial(compressed_integers, bits=8, size=WHOLE, symmetric=False, packed=False),
    ),
    "gptq": ({"quant_method": "gptq", "bits": 4, "group_size": 64}, partial(gptq, size=64)),
    "gptq desc_act": (
        {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True, "checkpoint_format": "gptq_v2"},
        partial(gptq, shuffled=True, v1=False),
    ),
    "gptq int8": ({"quant_method": "gptq", "bits": 8, "group_size": -1}, partial(gptq, bits=8, size=WHOLE)),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}, awq),
}


def write_checkpoint(original, folder, settings, writer, names=PROJECTIONS):
    """Quantizes the weights that `names` matches, and returns their values."""
    torch.manual_seed(0)
    shutil.copytree(original, folder)
    tensors, values = load_file(folder / "model.safetensors"), {}
    for name in [name for name in tensors if re.fullmatch(names, name)]:
        parts, values[name] = writer(tensors.pop(name).float())
        tensors = {name.removesuffix("weight") + key: part.contiguous() for key, part in parts.items()} | tensors
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=settings)
    return values


def write_dense(original, folder, values):
    """The same model, with these values as plain weights."""
    shutil.copytree(original, folder)
    save_file(load_file(folder / "model.safetensors") | values, folder / "model.safetensors")
    return folder


def as_bytes(tensor):
    return tensor.contiguous().view(torch.uint8)


class Probe:
    """One process for many checkpoints, since LibTorch is slow to start."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(["probe_weights"], env=environment(), text=True, **pipes)

    def close(self):
        self.process.communicate()

    def ask(self, folder):
        print(folder, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def assert_reads(self, folder, values, signed_zeros=True):
        """Bit for bit in the values' type, in each of the three ways. Returns the probe's answer."""
        reply = self.ask(folder)
        assert "error" not in reply, reply
        for way in ("merge", "kernel", "reference"):
            ours = load_file(folder / f"{way}.safetensors")
            assert ours.keys() == values.keys()
            for name, expected in values.items():
                read = ours[name] if signed_zeros else ours[name] + 0.0
                assert torch.equal(as_bytes(read.to(expected.dtype)), as_bytes(expected)), (way, name)
        return reply
