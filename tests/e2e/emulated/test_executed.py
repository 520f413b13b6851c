"""Jobs whose kernels are all executed, against the same jobs on the CPU."""

import itertools
import json

import checkpoints
import families
import pytest
import python_stack as stack
import torch
from adapter_variants import TRAINING
from emulation import ON_CPU, emulator, read_trace
from harness import Job, Run, contents, peftrun, write_jsonl

FLASH, MEMORY_EFFICIENT, TILED = "flash_bwd_dq_dk_dv", "fmha_cutlassB", "attention_weights"
FLOAT32 = {"model.dtype": "float32"}
TOLERANCES = {"float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
DORA = {**TRAINING, "adapter.type": "dora", "adapter.dropout": 0.1}


def assert_same_curve(run, expected, tolerance):
    assert expected.losses[0] - expected.losses[-1] > 0.1
    assert run.losses == pytest.approx(expected.losses, abs=tolerance)
    assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=tolerance)


@pytest.mark.parametrize(
    ("gpu", "dtype", "family", "head_size", "kernel"),
    [
        ("h100", "bfloat16", "llama", 16, FLASH),
        ("rtx3090", "float16", "mistral", 16, FLASH),
        ("rtx5090", "bfloat16", "llama", 256, FLASH),
        ("a100", "float32", "llama", 16, MEMORY_EFFICIENT),
        ("t4", "float16", "llama", 14, MEMORY_EFFICIENT),
        ("h100", "float32", "gemma2", 16, TILED),
        ("h100", "bfloat16", "gpt_oss", 16, FLASH),
    ],
)
def test_each_precision_and_attention_kernel_follows_the_cpu(tmp_path, gpu, dtype, family, head_size, kernel):
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": head_size}
    model = families.make_model(tmp_path / "model", family, **sizes)
    # Too many examples for one call of an attention kernel.
    rows = stack.token_rows(34 if head_size < 256 else 3, longest=8) + stack.token_rows(1, longest=100)
    job = Job(tmp_path, model, rows, {**DORA, "train.batch_size": len(rows)})
    run = job.train({"model.dtype": dtype}, env=emulator(gpu, trace=tmp_path))
    assert_same_curve(run, job.train(ON_CPU), TOLERANCES[dtype])
    step = read_trace(tmp_path).steps()[-1]
    assert [name for name in (FLASH, MEMORY_EFFICIENT, TILED) if step.launches(name)] == [kernel]
    assert dtype in {gemm["type"] for gemm in step.of("gemm")}


@pytest.mark.parametrize("init", ["pissa", "eva"])
def test_an_initialization_and_neftune_follow_the_cpu(tmp_path, init):
    model = stack.make_model(tmp_path / "model", num_hidden_layers=1)
    settings = {"adapter.init": init, "adapter.rank": 4, "train.neftune_alpha": 1, "train.weight_decay": 1}
    job = Job(tmp_path, model, stack.token_rows(4), {**TRAINING, **FLOAT32, **settings})
    assert_same_curve(job.train(ranks=2, env=emulator()), job.train(ON_CPU), 1e-4)


@pytest.mark.parametrize(
    ("family", "settings", "kernels"),
    [
        ("llama", {"adapter.type": "dora"}, ["column_dots", "dora_scales"]),
        ("llama", {"train.micro_batch_tokens": 32}, ["multiply_few_rows", "add_outer_products"]),
        ("qwen3_moe", DORA, ["multiply_many_rows", "add_outer_products"]),
    ],
    ids=["kept weights", "few rows", "experts"],
)
def test_fused_adapters_follow_the_cpus_unfused_ones(tmp_path, family, settings, kernels):
    model = families.make_model(tmp_path / "model", family, num_hidden_layers=1)
    rows = stack.token_rows(12, longest=24)
    job = Job(tmp_path, model, rows, {**TRAINING, **settings, "adapter.rank": 8, "train.batch_size": len(rows)})
    run = job.train({"model.dtype": "bfloat16"}, env=emulator(trace=tmp_path))
    assert_same_curve(run, job.train({**ON_CPU, "distributed.kernels": "unfused"}), TOLERANCES["bfloat16"])
    step = read_trace(tmp_path).steps()[-1]
    assert all(step.launches(name) for name in kernels)


def test_a_checkpoint_in_four_codecs_follows_the_cpu(tmp_path):
    def writer(weight):
        return checkpoints.FORMATS[next(formats)][1](weight)

    names = ["compressed fp8 blocks", "compressed nvfp4", "compressed int4 actorder", "compressed int8"]
    formats = itertools.cycle(names)
    settings = checkpoints.compressed("mixed-precision")
    settings["config_groups"] = {name: checkpoints.FORMATS[name][0]["config_groups"]["group_0"] for name in names}
    original = stack.make_model(tmp_path / "original", **{**checkpoints.SIZES, "num_hidden_layers": 1})
    checkpoints.write_checkpoint(original, tmp_path / "model", settings, writer)
    job = Job(tmp_path, tmp_path / "model", stack.token_rows(4, longest=8), {**TRAINING, **FLOAT32})
    assert_same_curve(job.train(ranks=2, env=emulator(trace=tmp_path)), job.train(ON_CPU), TOLERANCES["float32"])
    assert read_trace(tmp_path).steps()[-1].launches("unpack")


@pytest.mark.parametrize(("family", "sizes"), [("gpt_oss", {}), ("gemma4", {"global_head_dim": 512})])
def test_sinks_and_heads_of_512_follow_the_cpu_in_tiles_and_in_the_memory_efficient_kernel(tmp_path, family, sizes):
    model = families.make_model(tmp_path / "model", family, num_attention_heads=2, num_key_value_heads=1, **sizes)
    job = Job(tmp_path, model, stack.token_rows(2, longest=14), {**TRAINING, **FLOAT32})
    run = job.train(env=emulator(trace=tmp_path))
    assert_same_curve(run, job.train(ON_CPU), TOLERANCES["float32"])
    step = read_trace(tmp_path).steps()[-1]
    assert step.launches(MEMORY_EFFICIENT)
    assert step.launches(TILED)


@pytest.mark.parametrize(("family", "kernel"), [("apertus", "xielu_backward"), ("llama4_text", MEMORY_EFFICIENT)])
def test_xielu_and_chunked_attention_follow_the_cpu(tmp_path, family, kernel):
    model = families.make_model(tmp_path / "model", family, num_hidden_layers=1)
    job = Job(tmp_path, model, stack.token_rows(2, longest=14), {**TRAINING, **FLOAT32})
    assert_same_curve(job.train(env=emulator(trace=tmp_path)), job.train(ON_CPU), TOLERANCES["float32"])
    assert read_trace(tmp_path).steps()[-1].launches(kernel)


@pytest.mark.parametrize(("dtype", "kernel"), [("bfloat16", FLASH), ("float32", MEMORY_EFFICIENT)])
def test_latent_attention_follows_the_cpu(tmp_path, dtype, kernel):
    model = families.make_model(tmp_path / "model", "deepseek_v3", num_hidden_layers=1)
    job = Job(tmp_path, model, stack.token_rows(3, longest=14), TRAINING)
    run = job.train({"model.dtype": dtype}, env=emulator(trace=tmp_path))
    assert_same_curve(run, job.train(ON_CPU), TOLERANCES[dtype])
    assert read_trace(tmp_path).steps()[-1].launches(kernel)


@pytest.mark.parametrize(
    ("family", "dtype", "layers"),
    [
        ("falcon_h1", "float32", {"num_hidden_layers": 1, "max_position_embeddings": 256}),
        ("nemotron_h", "bfloat16", {"layers_block_type": ["linear_attention", "mlp"], "max_position_embeddings": 256}),
    ],
)
def test_mamba_2_follows_the_cpu(tmp_path, family, dtype, layers):
    model = families.make_model(tmp_path / "model", family, **layers)
    rows = [{"input_ids": [11 * index % 40 for index in range(length)]} for length in (5, 135)]  # Up to three chunks.
    job = Job(tmp_path, model, rows, {**TRAINING, "train.batch_size": len(rows)})
    run = job.train({"model.dtype": dtype}, env=emulator(trace=tmp_path))
    assert_same_curve(run, job.train(ON_CPU), TOLERANCES[dtype])
    step = read_trace(tmp_path).steps()[-1]
    assert all(step.launches(f"ssd_{name}") for name in ("pass_states", "pass_state_grads", "chunk_grads"))


@pytest.mark.parametrize(("family", "dtype"), [("qwen3_next", "float32"), ("qwen3_5_text", "bfloat16")])
def test_the_gated_delta_net_follows_the_cpu(tmp_path, family, dtype):
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    heads = {"linear_key_head_dim": 24, "linear_value_head_dim": 32}  # The norm of a smaller one magnifies rounding.
    model = families.make_model(tmp_path / "model", family, max_position_embeddings=256, **layers, **heads)
    # The long one has three chunks.
    rows = [*stack.token_rows(2, longest=8), {"input_ids": [7 * index % 50 for index in range(140)]}]
    job = Job(tmp_path, model, rows, {**TRAINING, "train.batch_size": len(rows)})
    run = job.train({"model.dtype": dtype}, env=emulator(trace=tmp_path))
    assert run.column("tokens")[0] == sum(len(row["input_ids"]) for row in rows)
    assert_same_curve(run, job.train(ON_CPU), TOLERANCES[dtype])
    step = read_trace(tmp_path).steps()[-1]
    assert all(step.launches(name) for name in ("convolve_backward", "delta_rule_scan", "delta_rule_chunk_grads"))


@pytest.mark.parametrize(
    ("family", "settings", "kernels"),
    [
        ("lfm2", {}, ["gated_convolve", "gated_convolve_backward"]),
        (
            "kimi_linear",
            {"layer_types": ["linear_attention"] * 2, "mlp_layer_types": ["dense", "sparse"]},
            ["channel_delta_rule_prepare", "delta_rule_scan", "channel_delta_rule_chunk_grads"],
        ),
    ],
)
def test_the_short_convolution_and_kimi_delta_attention_follow_the_cpu(tmp_path, family, settings, kernels):
    model = families.make_model(tmp_path / "model", family, num_hidden_layers=2, **settings)
    rows = [*stack.token_rows(1, longest=8), {"input_ids": [7 * index % 50 for index in range(70)]}]  # Two chunks.
    job = Job(tmp_path, model, rows, {**TRAINING, **FLOAT32, "train.batch_size": len(rows)})
    assert_same_curve(job.train(env=emulator(trace=tmp_path)), job.train(ON_CPU), TOLERANCES["float32"])
    step = read_trace(tmp_path).steps()[-1]
    assert all(step.launches(name) for name in kernels)


def test_streams_sparse_attention_and_ngrams_follow_the_cpu(tmp_path):
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "ple_layer_ids": [1]}
    heads = {"linear_key_head_dim": 24, "linear_value_head_dim": 32}
    model = families.make_model(tmp_path / "model", "qwen4_exp_text", **layers, **heads)
    rows = [{"input_ids": list(range(5, 5 + length))} for length in (4, 19)]  # One is past the indexer's budget.
    job = Job(tmp_path, model, rows, {**TRAINING, "train.batch_size": len(rows)})
    run = job.train({"model.dtype": "float32"}, env=emulator(trace=tmp_path))
    assert_same_curve(run, job.train(ON_CPU), TOLERANCES["float32"])
    step = read_trace(tmp_path).steps()[-1]
    assert all(step.launches(name) for name in ("mix_streams_backward", "add_to_streams_backward", TILED))


@pytest.fixture
def sharded(tiny_model, tmp_path):
    """Several micro-batches to a rank, with everything that runs beside the compute."""
    settings = {"distributed.offload": "both", "train.micro_batch_tokens": 32, "train.batch_size": 6, "train.epochs": 3}
    return Job(tmp_path, tiny_model, stack.token_rows(6), {**DORA, **FLOAT32, **settings})


def test_offload_equals_the_cpu_and_a_late_order_changes_no_byte(sharded):
    early = sharded.train(ranks=2, env=emulator())
    assert_same_curve(early, sharded.train(ON_CPU), TOLERANCES["float32"])
    for order in ("late", "late-compute"):
        late = sharded.train(ranks=2, env=emulator(order=order))
        assert late.losses == early.losses
        assert contents(late.folder)["adapter_model.safetensors"] == contents(early.folder)["adapter_model.safetensors"]


def test_experts_in_parts_follow_the_cpu_and_a_late_order_changes_no_byte(tmp_path):
    model = families.make_model(tmp_path / "model", "glm4_moe", num_hidden_layers=2, first_k_dense_replace=0)
    settings = {"distributed.expert_units": 3, "train.micro_batch_tokens": 16, "train.gradient_checkpointing": True}
    job = Job(tmp_path, model, stack.token_rows(4, longest=12), {**TRAINING, **FLOAT32, **settings})
    early, late = (job.train(ranks=2, env=emulator(order=order)) for order in ("early", "late"))
    assert_same_curve(early, job.train({**ON_CPU, "distributed.expert_units": 0}), TOLERANCES["float32"])
    assert contents(late.folder)["adapter_model.safetensors"] == contents(early.folder)["adapter_model.safetensors"]


def test_a_resumed_run_and_its_merge_equal_the_cpus(sharded):
    settings = {"output.merged": True, "distributed.offload": "none", "model.quantization": "none"}
    expected = sharded.train({**settings, **ON_CPU})
    sharded.call("train", settings, ["--stop-after", 1], ranks=2, code=75, env=emulator(order="late"))
    run = Run(sharded.output, sharded.call("train", settings, ranks=2, env=emulator(order="late")))
    assert_same_curve(run, expected, TOLERANCES["float32"])

    peftrun("merge", run.folder, "--output", run.folder / "merged-again", ranks=2)
    wanted = stack.load_merged(expected.folder / "merged").state_dict()
    for folder in ("merged", "merged-again"):
        torch.testing.assert_close(stack.load_merged(run.folder / folder).state_dict(), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("is_latent", "sampling"), [(False, []), (False, ["--temperature", 1, "--top-p", 0.9]), (True, [])]
)
def test_generate_gives_the_cpus_tokens(tiny_model, tmp_path, is_latent, sampling):
    model, settings = tiny_model, {}
    if is_latent:
        model = families.make_model(tmp_path / "model", "deepseek_v3", num_hidden_layers=1)
        settings = {"target_modules": ["kv_b_proj"]}
    adapter = stack.make_adapter(stack.load_base(model), tmp_path / "adapter", use_dora=True, **settings)
    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": list(range(7, end))} for end in (8, 20, 41)])

    def tokens(device, **options):
        arguments = [adapter, f"distributed.device={device}", "model.dtype=float32", "--prompts", prompts, *sampling]
        output = peftrun("generate", *arguments, "--max-tokens", 5, "--json", **options).stdout
        return [result["token_ids"] for result in json.loads(output)["results"]]

    expected = tokens("cpu")
    assert sum(map(len, expected)) > 10
    assert tokens("cuda", ranks=2, env=emulator(order="late")) == expected
