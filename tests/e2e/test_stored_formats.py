"""Checkpoints that are already FP8, MXFP4, NVFP4, GPTQ, AWQ or compressed-tensors' integers."""

import contextlib
import json
from functools import partial

import checkpoints
import families
import pytest
import python_stack as stack
import torch
import transformers
from adapter_variants import TRAINING
from checkpoints import E4M3, FORMATS, SIZES, write_checkpoint, write_dense
from harness import Float32Job as Job
from harness import edit_json, edit_tensors, hub_environment, only_error, peftrun, write_jsonl
from mock_hub import MockHub
from safetensors.torch import load_file

ROWS = stack.token_rows(8)
UP = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return stack.make_model(tmp_path_factory.mktemp("original"), **SIZES)


@pytest.fixture(scope="module")
def probe():
    with contextlib.closing(checkpoints.Probe()) as running:
        yield running


def file_bytes(folder, values):
    modules = tuple(name.removesuffix("weight") for name in values)
    return sum(
        tensor.nbytes for name, tensor in load_file(folder / "model.safetensors").items() if name.startswith(modules)
    )


def load_dequantized(folder, settings):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        quantization_config=settings,
        attn_implementation="eager",
        experts_implementation="eager",
    )


@pytest.mark.parametrize("name", FORMATS)
def test_weights_are_exact_and_keep_their_size(original, probe, tmp_path, name):
    values = write_checkpoint(original, tmp_path / "model", *FORMATS[name])
    reply = probe.assert_reads(tmp_path / "model", values)
    assert reply["planned"] == reply["bytes"]
    # A weight may add the padding of its sections, a table of scales, and the other half of its zero points' bytes.
    assert sum(reply["bytes"].values()) <= file_bytes(tmp_path / "model", values) + 2048 * len(values)


@pytest.mark.parametrize("name", ["fp8 ue8m0", "fp8 static"])
def test_fp8_equals_transformers(original, probe, tmp_path, name):
    settings, writer = FORMATS[name]
    names = write_checkpoint(original, tmp_path / "model", settings, writer)
    theirs = load_dequantized(tmp_path / "model", transformers.FineGrainedFP8Config(dequantize=True)).state_dict()
    probe.assert_reads(tmp_path / "model", {name: theirs[name] for name in names})


def test_a_weight_of_several_reads_is_exact(probe, tmp_path):
    sizes = {"hidden_size": 2048, "intermediate_size": 4136, "num_hidden_layers": 1, "head_dim": 4, "vocab_size": 8}
    transformers.LlamaConfig(**{**stack.TINY, **sizes}).save_pretrained(tmp_path / "original")
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(tmp_path / "original")
        )
    tensors = {name: torch.zeros(weight.shape, dtype=torch.float16) for name, weight in model.state_dict().items()}
    name = "model.layers.0.mlp.up_proj.weight"
    checkpoints.save_file(tensors | {name: torch.randn(4136, 2048).half()}, tmp_path / "original/model.safetensors")
    probe.assert_reads(
        tmp_path / "model", write_checkpoint(tmp_path / "original", tmp_path / "model", *FORMATS["awq"], name)
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("fp8 blocks", {"modules_to_not_convert": ["lm_head", "model.layers.*.self_attn", "model.layers.0"]}),
        ("modelopt nvfp4", {"ignore": ["*self_attn*", "model.layers.0*"]}),
        ("compressed int4", {"ignore": [r"re:.*\.[qkvo]_proj$", "re:model.layers.0"]}),
        ("gptq", {"dynamic": {"-:.*attn.*": {}, r"-:model\.layers\.0\.": {}}}),
        ("gptq int8", {"bits": 4, "dynamic": {r"+:.*\.1\.mlp": {"bits": 8}, "-:.*": {}}}),
    ],
)
def test_the_plan_knows_which_layers_are_left_unquantized(original, probe, tmp_path, name, settings):
    own, writer = FORMATS[name]
    values = write_checkpoint(original, tmp_path / "model", own | settings, writer, r".*\.1\.mlp\..*")
    reply = probe.assert_reads(tmp_path / "model", values)
    assert len(values) == 3
    assert reply["planned"] == reply["bytes"]


def test_modelopt_mixes_precisions(original, probe, tmp_path):
    def writer(weight):
        return FORMATS["modelopt nvfp4" if 160 in weight.shape else "modelopt fp8"][1](weight)

    values = write_checkpoint(original, tmp_path / "model", None, writer)
    layers = {name.removesuffix(".weight"): {"quant_algo": "NVFP4" if "mlp" in name else "FP8"} for name in values}
    settings = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    (tmp_path / "model/hf_quant_config.json").write_text(json.dumps(settings))
    reply = probe.assert_reads(tmp_path / "model", values)
    assert reply["planned"] == reply["bytes"]

    with MockHub() as hub:
        hub.publish_folder("org/mixed", tmp_path / "model")
        plan = Job(tmp_path, "org/mixed", ROWS).call("plan", env=hub_environment(hub, tmp_path))
    assert "fp8 and nvfp4 (modelopt)" in plan.stdout


def test_fused_fp8_experts_split_within_a_block(probe, tmp_path):
    folder = families.make_model(tmp_path / "model", "qwen3_moe", hidden_size=96, moe_intermediate_size=48)
    values = {}

    def fuse(tensors):
        for layer in (0, 2):
            prefix = f"model.layers.{layer}.mlp.experts"
            for fused, parts in {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}.items():
                experts = []
                for names in ([f"{prefix}.{expert}.{part}.weight" for part in parts] for expert in range(5)):
                    stored, dense = checkpoints.fp8(torch.cat([tensors.pop(name) for name in names]), (32, 64))
                    values.update(zip(names, dense.chunk(len(names)), strict=True))
                    experts.append(stored)
                tensors[f"{prefix}.{fused}"] = torch.stack([stored["weight"] for stored in experts])
                tensors[f"{prefix}.{fused}_scale_inv"] = torch.stack([stored["weight_scale"] for stored in experts])

    edit_tensors(folder / "model.safetensors", fuse)
    edit_json(folder / "config.json", quantization_config=FORMATS["fp8 blocks"][0])
    probe.assert_reads(folder, values)


def test_gpt_oss_in_mxfp4_equals_transformers_and_trains(probe, tmp_path):
    folder = families.make_model(tmp_path / "model", "gpt_oss", hidden_size=64, intermediate_size=96)

    def quantize(tensors):
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            experts = [checkpoints.mxfp4(weight.T)[0] for weight in tensors.pop(name)]
            blocks = torch.stack([expert["weight_packed"] for expert in experts]).unflatten(-1, (-1, 16))
            tensors[f"{name}_blocks"] = blocks.contiguous()
            tensors[f"{name}_scales"] = torch.stack([expert["weight_scale"] for expert in experts])

    edit_tensors(folder / "model.safetensors", quantize)
    skipped = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": skipped})
    theirs = load_dequantized(folder, transformers.Mxfp4Config(dequantize=True)).float()
    values = {
        "{0}.{2}.{1}.weight".format(*name.rsplit(".", 1), expert): weight.T
        for name, fused in theirs.state_dict().items()
        if name.endswith(("gate_up_proj", "down_proj"))
        for expert, weight in enumerate(fused)
    }
    reply = probe.assert_reads(folder, values)
    assert reply["planned"] == reply["bytes"]

    settings = {"data.eval": tmp_path / "train.jsonl", "output.merged": True}
    settings["adapter.target_parameters"] = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    run = Job(tmp_path, folder, ROWS, {**TRAINING, **settings}).train(ranks=2)
    before, after = run.column("eval_loss")
    assert before == pytest.approx(stack.evaluate(theirs, ROWS), abs=1e-4)
    assert before - after > 0.1
    merged = stack.load_merged(run.folder / "merged")
    assert stack.evaluate(merged, ROWS) == pytest.approx(after, abs=1e-4)
    experts = "model.layers.0.mlp.experts.gate_up_proj"
    assert not torch.equal(merged.state_dict()[experts], theirs.state_dict()[experts])

    edit_json(folder / "config.json", num_local_experts=4)
    assert "has 5 experts, but should have 4" in probe.ask(folder)["error"]


def test_qwen3_5_trains_in_fp8_and_its_merge_keeps_fused_mtp_experts(tmp_path):
    original = families.make_model(tmp_path / "original", "qwen3_5_moe")
    names = r"model\.language_model.*(_proj|in_proj_qkv|in_proj_z)\.weight"
    values = write_checkpoint(original, tmp_path / "model", *FORMATS["fp8 blocks"], names)
    experts = [checkpoints.fp8(torch.randn(48, 96), (32, 64)) for _ in range(15)]
    name = "mtp.layers.0.mlp.experts.down_proj"
    fused = {name: torch.stack([stored["weight"] for stored, _ in experts])}
    fused[f"{name}_scale_inv"] = torch.stack([stored["weight_scale"] for stored, _ in experts])
    edit_tensors(tmp_path / "model/model.safetensors", lambda tensors: tensors.update(fused))
    settings = {"output.merged": True, "data.eval": tmp_path / "train.jsonl"}
    run = Job(tmp_path, tmp_path / "model", ROWS, settings).train()
    dense = stack.load_base(write_dense(original, tmp_path / "dense", values), "none")
    assert run.column("eval_loss")[0] == pytest.approx(stack.evaluate(dense, ROWS), abs=1e-4)
    merged = load_file(run.folder / "merged/model-00001-of-00001.safetensors")
    assert torch.equal(merged[name], torch.stack([weight for _, weight in experts]))


@pytest.mark.parametrize(
    ("name", "recorded", "adapter", "ranks"),
    [("fp8 static", "fp8", "lora", 1), ("gptq desc_act", "int4", "dora", 3), ("compressed nvfp4", "nvfp4", "dora", 2)],
)
def test_training_and_merging_follow_peft(original, tmp_path, name, recorded, adapter, ranks):
    values = write_checkpoint(original, tmp_path / "model", *FORMATS[name], r".*(_proj|lm_head)\.weight")
    dense = write_dense(original, tmp_path / "dense", values)
    start = stack.make_adapter(stack.load_base(dense, "none"), tmp_path / "start", use_dora=adapter == "dora")
    model = stack.load_adapter(stack.load_base(dense, "none"), start)
    expected = stack.train(model, [ROWS[:4], ROWS[4:]] * 2, TRAINING["train.learning_rate"])

    settings = {"adapter.init_from": start, "data.shuffle": False, "model.quantization": "nf4", "output.merged": True}
    run = Job(tmp_path, tmp_path / "model", ROWS, {**TRAINING, **settings}).train(ranks=ranks)
    assert run.losses == pytest.approx(expected["loss"], abs=1e-4)
    assert "model.quantization" in run.result.stderr and "runs on the stored weights" in run.result.stderr
    assert run.result.stderr.count("also quantizes activations") == (recorded == "fp8")
    assert json.loads((run.folder / "peftrun.json").read_text())["base"]["quantization"] == recorded
    assert f"{recorded}-quantized base" in (run.folder / "README.md").read_text()
    assert "quantization_config" not in json.loads((run.folder / "merged/config.json").read_text())
    trained = stack.load_adapter(stack.load_base(dense, "none"), run.folder)
    stack.assert_same_logits(stack.load_merged(run.folder / "merged"), trained, ROWS, 1e-4)


def test_an_adapter_resumes_generates_and_moves_to_the_original(original, tmp_path):
    dense = write_dense(original, tmp_path / "dense", write_checkpoint(original, tmp_path / "model", *FORMATS["awq"]))
    job = Job(tmp_path, tmp_path / "model", ROWS, TRAINING)
    job.call("train", flags=["--stop-after", 1], code=75)
    job.call("train", {"model.quantization": "int8"})
    trained = stack.load_adapter(stack.load_base(dense, "none"), job.output).eval()

    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": [5, 6, 7]}])
    generate = partial(peftrun, "generate", job.output, "--prompts", prompts, "--max-tokens", 6, "--json")
    result = generate()
    expected = trained.generate(input_ids=torch.tensor([[5, 6, 7]]), max_new_tokens=6, do_sample=False)[0, 3:]
    assert json.loads(result.stdout)["results"][0]["token_ids"] == expected.tolist()
    assert "warning" not in result.stderr
    assert "on a base with int4, but this config has no quantization" in generate("--base", original).stderr

    merge = partial(peftrun, "merge", job.output, "--base", original, "--output", tmp_path / "merged")
    assert "give that checkpoint with --base" in only_error(merge("--onto", "quantized", code=2))
    merge()
    moved = stack.load_adapter(stack.load_base(original, "none"), job.output)
    stack.assert_same_logits(stack.load_merged(tmp_path / "merged"), moved, ROWS, 1e-4)


def test_a_merge_dequantizes_the_tower(tmp_path):
    original = families.make_model(tmp_path / "original", "gemma3")
    values = write_checkpoint(original, tmp_path / "model", *FORMATS["compressed int4"], r".*(_proj|fc\d)\.weight")
    run = Job(tmp_path, tmp_path / "model", ROWS, {"output.merged": True}).train()
    merged = load_file(run.folder / "merged/model-00001-of-00001.safetensors")
    assert merged.keys() == load_file(original / "model.safetensors").keys()
    tower = [name for name in values if "vision" in name]
    assert len(tower) == 6
    assert all(torch.equal(merged[name], values[name]) for name in tower)


def with_weights(**changes):
    return checkpoints.compressed("pack-quantized", **{**checkpoints.INT4, **changes})


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "hqq"}, "quant_method is 'hqq'"),
        ({"quant_method": "awq", "version": "gemv"}, 'version is "gemv"'),
        ({"quant_method": "awq", "version": "marlin"}, 'version is "marlin"'),
        ({"quant_method": "awq", "backend": "llm-awq"}, 'backend is "llm-awq"'),
        ({"quant_method": "gptq", "bits": 3}, "bits is 3"),
        ({"quant_method": "gptq", "dynamic": {".*mlp": {"bits": 2}}}, "bits is 2"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        ({"quant_method": "gptq", "rotation": "hadamard"}, 'rotation is "hadamard"'),
        ({"quant_method": "fp8", "fmt": "e5m2"}, 'fmt is "e5m2"'),
        ({"quant_method": "fp8", "expert_dtype": "fp4"}, 'expert_dtype is "fp4"'),
        ({"quant_method": "fp8", "weight_block_size": [0, 128]}, "weight_block_size is [0,128]"),
        ({"quant_method": "fp8", "ignored_layers": ["re:("]}, "ignored_layers: the regular expression"),
        ({"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"}, 'quant_algo is "W4A16_AWQ"'),
        (with_weights(num_bits=3), "num_bits is 3"),
        (with_weights(type="codebook"), 'type is "codebook"'),
        (with_weights() | {"format": "marlin-24"}, 'format is "marlin-24"'),
        (with_weights() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config.format is"),
        (with_weights() | {"transform_config": {"config_groups": {"R1": {}}}}, "transform_config is"),
        (with_weights() | {"config_groups": {}}, "quantizes no weights"),
    ],
)
def test_a_variant_is_refused_by_name_without_its_weights(original, probe, tmp_path, settings, named):
    (tmp_path / "config.json").write_bytes((original / "config.json").read_bytes())
    edit_json(tmp_path / "config.json", quantization_config=settings)
    assert named in probe.ask(tmp_path)["error"]


def filled(value):
    return lambda tensor: torch.full_like(tensor, value)


@pytest.mark.parametrize(
    ("name", "part", "edit", "cause"),
    [
        ("fp8 blocks", "weight_scale_inv", None, "lacks its"),
        ("fp8 blocks", "weight_scale_inv", lambda scales: torch.ones(7, 2), "no grid of scales"),
        ("fp8 blocks", "weight_scale_inv", filled(float("inf")), "infinity in its scales"),
        ("fp8 blocks", "weight", filled(float("nan")), "infinity in its codes"),
        ("fp8 blocks", "weight", lambda codes: codes.to(torch.float8_e5m2), "has type F8_E5M2"),
        ("fp8 blocks", "weight", lambda codes: codes.bfloat16(), "no place"),
        ("awq", "qweight", lambda codes: codes.T.contiguous(), "gemm layout"),
        ("gptq", "weight", lambda _: torch.zeros(160, 96, dtype=E4M3), "no place"),
        ("gptq", "bias", filled(1), "no place"),
        ("gptq desc_act", "g_idx", filled(3), "names a group beyond its 3"),
        ("gptq desc_act", "g_idx", None, "lacks its"),
        ("compressed mxfp4", "weight_scale", filled(255), "infinity in its scales"),
        ("compressed nvfp4", "weight_global_scale", filled(0), "weight_global_scale' of 0"),
        ("compressed int4 actorder", "weight_zero_point", None, "lacks its"),
        ("compressed int4", "weight_shape", filled(96), "not that of [96, 96] integers"),
    ],
)
def test_a_damaged_weight_is_named(original, probe, tmp_path, name, part, edit, cause):
    write_checkpoint(original, tmp_path / "model", *FORMATS[name], f"{UP}.weight")

    def damage(tensors):
        tensor = tensors.pop(f"{UP}.{part}", None)
        if edit:
            tensors[f"{UP}.{part}"] = edit(tensor)

    edit_tensors(tmp_path / "model/model.safetensors", damage)
    message = probe.ask(tmp_path / "model")["error"]
    assert UP in message and cause in message


def test_fp8_codes_are_not_taken_for_weights_without_a_config(original, probe, tmp_path):
    write_checkpoint(original, tmp_path / "model", None, FORMATS["fbgemm"][1])
    assert "has type F8_E4M3" in probe.ask(tmp_path / "model")["error"]
