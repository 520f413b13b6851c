"""The quantizers' own libraries write a checkpoint and dequantize it. scripts/test-quantizers installs them."""

import contextlib
import json
import shutil
import types

import checkpoints
import pytest
import python_stack as stack
import torch
import transformers
from checkpoints import WHOLE, Groups, write_checkpoint
from safetensors.torch import load_file, save_file

pytest.importorskip("gptqmodel", reason="scripts/test-quantizers runs these")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """k_proj and v_proj have 192 rows, which cut a block of 128 short."""
    sizes = {"hidden_size": 384, "intermediate_size": 256, "num_hidden_layers": 1}
    return stack.make_model(tmp_path_factory.mktemp("original"), **sizes)


@pytest.fixture(scope="module")
def probe():
    with contextlib.closing(checkpoints.Probe()) as running:
        yield running


def calibrate(module):
    """Scales and zero points from each group's range, as llm-compressor's plainest observer gives them."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    settings, weight = module.quantization_scheme.weights, module.weight.data
    size = settings.block_structure or (WHOLE if settings.strategy == "tensor" else 1, settings.group_size or WHOLE)
    highest = Groups(weight.float().clamp(min=0), *size).largest.to(weight.dtype)
    lowest = -Groups(weight.float().clamp(max=0), *size).largest.to(weight.dtype)
    for name, parameter in module.named_parameters():
        if name.startswith("input_"):
            parameter.data.fill_(1)
    overall = None
    if hasattr(module, "weight_global_scale"):
        overall = module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    scales, zero_points = calculate_qparams(lowest, highest, settings, overall)
    module.weight_scale.data.copy_(scales.view_as(module.weight_scale))
    module.weight_zero_point.data.copy_(zero_points.view_as(module.weight_zero_point))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "preset",
    ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "MXFP8", "MXFP4", "NVFP4", "W4A16", "W4A16_ASYM", "W4A8", "W8A16", "W8A8"],
)
def test_compressed_tensors(original, probe, tmp_path, preset, dtype):
    from compressed_tensors import ModelCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, dequantize

    model = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=dtype)
    apply_quantization_config(model, QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"]))
    layers = {f"{name}.weight": module for name, module in model.named_modules() if name.endswith("_proj")}
    for module in layers.values():
        calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    folder = shutil.copytree(original, tmp_path / "model")
    save_file({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, folder / "model.safetensors")
    compressor.update_config(folder)

    if preset == "NVFP4":  # Decompression always gives it in bfloat16.
        values = {}
        for name, module in layers.items():
            codes = unpack_fp4_from_uint8(module.weight_packed, module.out_features, module.in_features, torch.float32)
            settings, overall = module.quantization_scheme.weights, module.weight_global_scale
            values[name] = dequantize(codes, module.weight_scale.float(), args=settings, global_scale=overall)
        probe.assert_reads(folder, values)
    compressor.decompress_model(model)
    reply = probe.assert_reads(folder, {name: module.weight.data for name, module in layers.items()})
    assert dtype == torch.float32 or reply["planned"] == reply["bytes"]


def packed_by_gptqmodel(kind, weight, bits, size, symmetric, shuffled):
    _, scales, zeros, order, values = checkpoints.integers(weight, bits, size, symmetric, shuffled)
    linear = torch.nn.Linear(*reversed(weight.shape), bias=False)
    linear.weight.data = values
    layer = kind(
        bits=bits,
        group_size=-1 if size == WHOLE else size,
        sym=symmetric,
        desc_act=shuffled,
        in_features=linear.in_features,
        out_features=linear.out_features,
        register_buffers=True,
    )
    getattr(layer, "pack_original", layer.pack)(linear, scales.float(), zeros.float(), order)
    return layer


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("bits", "size", "symmetric", "shuffled", "layout"),
    [
        (4, 128, True, False, "gptq"),
        (4, 32, False, True, "gptq"),
        (4, 64, False, True, "gptq_v2"),
        (8, WHOLE, False, False, "gptq"),
        (8, 128, True, True, "gptq_v2"),
    ],
)
def test_gptq(original, probe, tmp_path, bits, size, symmetric, shuffled, layout, dtype):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module

    def writer(weight):
        layer = packed_by_gptqmodel(TorchLinear, weight, bits, size, symmetric, shuffled)
        if layout == "gptq":
            convert_gptq_v2_to_v1_format_module(layer, types.SimpleNamespace(bits=bits, pack_dtype=torch.int32))
        tensors = {name: getattr(layer, name).clone() for name in ("qweight", "qzeros", "scales", "g_idx")}
        if layout == "gptq":
            convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
        layer.scales = layer.scales.to(dtype)
        return tensors, layer.dequantize_weight().T

    group_size = -1 if size == WHOLE else size
    settings = transformers.GPTQConfig(bits, group_size=group_size, sym=symmetric, desc_act=shuffled, format=layout)
    values = write_checkpoint(original, tmp_path / "model", json.loads(settings.to_json_string(use_diff=False)), writer)
    reply = probe.assert_reads(tmp_path / "model", values)
    assert reply["planned"] == reply["bytes"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_awq(original, probe, tmp_path, dtype):
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear
    from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm

    def writer(weight):
        layer = packed_by_gptqmodel(AwqTorchLinear, weight, 4, 128, symmetric=False, shuffled=False)
        tensors = {name: getattr(layer, name) for name in ("qweight", "qzeros", "scales")}
        return tensors, dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.to(dtype), 4, 128).T

    settings = json.loads(transformers.AwqConfig().to_json_string(use_diff=False))
    probe.assert_reads(tmp_path / "model", write_checkpoint(original, tmp_path / "model", settings, writer))


@pytest.mark.parametrize("algorithm", ["FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4"])
def test_modelopt(original, probe, tmp_path, algorithm):
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    def writer(weight):
        if algorithm == "NVFP4":
            packed, scales, overall = NVFP4QTensor.quantize(weight, 16)
            values = packed.dequantize(torch.float32, scale=scales, double_scale=overall, block_sizes={-1: 16})
            return {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": overall}, values
        blocks = {-1: 128, -2: 128} if algorithm == "FP8_PB_WO" else None
        packed, scales = FP8QTensor.quantize(weight, axis=0 if "CHANNEL" in algorithm else None, block_sizes=blocks)
        stored = scales[:, None, :, None] if blocks else scales.squeeze()  # As its export shapes them.
        values = packed.dequantize(torch.float32, scale=scales, block_sizes=blocks)
        return {"weight": packed._quantized_data, "weight_scale": stored}, values

    settings = convert_hf_quant_config_format({"quantization": {"quant_algo": algorithm}})
    values = write_checkpoint(original, tmp_path / "model", settings, writer)
    assert load_file(tmp_path / "model/model.safetensors")[next(iter(values))].itemsize == 1
    # It reads E2M1's negative zero as a positive one.
    probe.assert_reads(tmp_path / "model", values, signed_zeros=algorithm != "NVFP4")
