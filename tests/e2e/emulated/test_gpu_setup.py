"""How a job meets its GPUs: the driver, the allocator, the environment, other programs, NCCL, and a GPU that hangs."""

import dataclasses
import itertools
import json
import time

import pytest
import python_stack as stack
from emulation import ON_CPU, emulator, read_trace
from harness import Job, only_error, peftrun, read_jsonl
from workbench import SHAPES, write_config

MIB = 2**20
GIB = 2**30
AUTO = {"distributed.device": "auto"}


def record(job, variables=None, overrides=None, **settings):
    """A dry evaluation's trace, and its log."""
    folder = job.folder / f"trace-{len(list(job.folder.glob('trace-*')))}"
    folder.mkdir()
    env = {**emulator(dry=True, trace=folder, **settings), **(variables or {})}
    log = job.call("eval", overrides, env=env).stderr
    return read_trace(folder), log


def has_expandable_segments(trace):
    """They grow by pages of two sizes, and plain segments by whole tensors, such as cuBLAS's workspace."""
    reserved = [0] + [line["bytes"] for line in trace.of("reserved")]
    return {after - before for before, after in itertools.pairwise(reserved) if after > before} == {2 * MIB, 20 * MIB}


def plan(job, overrides=None, flags=(), **options):
    return json.loads(job.call("plan", overrides, [*flags, "--json"], **options).stdout)


def job_without_weights(folder, shape):
    return Job(folder, write_config(folder / "model", shape), stack.token_rows(4), AUTO)


def test_segments_expand_unless_the_user_says_otherwise(job):
    assert has_expandable_segments(record(job)[0])
    assert not has_expandable_segments(record(job, {"PYTORCH_ALLOC_CONF": "expandable_segments:False"})[0])


@pytest.mark.parametrize(
    ("choice", "pages", "warning"),
    [("", 2, "leaving out the allocator's"), (",expandable_segments:True", 3, "plan does not count the allocator's")],
)
def test_options_that_the_plan_does_not_count_apply_only_beside_a_choice_of_segments(job, choice, pages, warning):
    # cuBLAS gets 33 MiB, which is two pages; or three, once the user's option has rounded it up to 48.
    options = f"max_split_size_mb:128,roundup_power2_divisions:2{choice}"
    trace, log = record(job, {"CUBLAS_WORKSPACE_CONFIG": ":33792:1", "PYTORCH_CUDA_ALLOC_CONF": options})
    assert trace.peak("reserved") == (2 + 20 * pages) * MIB
    assert f"{warning} max_split_size_mb and roundup_power2_divisions" in log


def test_a_plan_for_a_stated_size_counts_the_holes_of_plain_segments_too(job):
    env = emulator() | {"PYTORCH_ALLOC_CONF": "expandable_segments:False"}
    stated, here = plan(job, flags=["--memory", "80GiB"], env=env), plan(job, env=env)
    assert stated["bytes_per_rank"] == here["bytes_per_rank"] > plan(job, env=emulator())["bytes_per_rank"]


def test_a_gpu_that_runs_out_of_memory_gets_our_advice_alone(job):
    env = emulator(memory=GIB // 2 + 4 * MIB, dry=True) | {"PEFTRUN_MEMORY": "80GiB"}
    message = only_error(job.call("train", code=1, env=env))
    assert "CUDA out of memory" in message
    assert "expandable_segments" not in message


def test_a_gpu_without_virtual_memory_keeps_plain_segments(job):
    trace, log = record(job, fault="no-virtual-memory")
    assert not has_expandable_segments(trace)
    assert "expandable segments are off (CUDA driver error: operation not supported)" in log


def test_the_environment_cannot_turn_tf32_on(job):
    variables = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    for more in ({}, {"NVIDIA_TF32_OVERRIDE": "1"}):
        trace, _ = record(job, {**variables, **more}, {"model.dtype": "float32"})
        assert {gemm["tf32"] for gemm in trace.of("gemm")} == {False}


def test_an_old_driver_stops_every_command_that_would_use_the_gpu(job, tiny_model):
    env = emulator(fault="old-driver")
    messages = [
        job.refusal(AUTO, env=env, ranks=2),
        only_error(job.call("eval", AUTO, env=env, code=2)),
        only_error(job.call("plan", AUTO, env=env, code=2)),
        only_error(peftrun("generate", tiny_model, "--prompt", "a", env=env, code=2)),
        only_error(peftrun("doctor", env=env, code=2)),
    ]
    for message in messages:
        assert "is too old, since it supports CUDA up to 12.4; upgrade it to 580" in message
        assert "PEFTRUN_CUDA_VERSION=12" in message
    assert "on CPU" in job.call("eval", ON_CPU, env=env).stderr
    assert "on CPU" in job.call("eval", AUTO, env={**env, "CUDA_VISIBLE_DEVICES": ""}).stderr


def test_an_idle_gpu_counts_whole_and_a_shared_one_by_what_is_free(tmp_path):
    job = job_without_weights(tmp_path, SHAPES["llama-3.1-8b"])
    fixed = {"distributed.offload": "none", "train.micro_batch_tokens": 128, "train.gradient_checkpointing": True}
    size = plan(job, fixed, ["--memory", "16GiB"])["bytes_per_rank"] + MIB  # With no room to keep dense weights.
    idle = plan(job, fixed, env=emulator(memory=size))
    assert (idle["fits"], idle["memory"], idle["memory_held_by_others"]) == (True, size, 0)
    # The weights are looked for only once the job fits.
    assert "safetensors" in job.refusal(fixed, env=emulator(memory=size))

    shared = emulator(memory=size, taken=2 * GIB)
    planned = plan(job, fixed, env=shared)
    assert not planned["fits"]
    assert planned["memory_held_by_others"] == size - planned["memory"] == pytest.approx(2 * GIB, abs=256 * MIB)
    for message in (job.refusal(fixed, env=shared), only_error(job.call("eval", fixed, env=shared, code=2))):
        assert "other programs hold the rest" in message
        assert "end the other programs" in message


def test_the_plan_only_looks_at_the_gpus_that_the_job_would_take(job, tmp_path):
    plan(job, flags=["--ranks", 2], env=emulator(gpus=4, trace=tmp_path))
    assert read_trace(tmp_path).events == [{"event": "context", "device": index} for index in (0, 1)]


def test_three_gpus_load_and_resume_by_broadcasts(job, tmp_path):
    settings = {"model.dtype": "float32", "train.schedule": "constant", "train.warmup": 0, "train.max_steps": 3}
    expected = job.train({**settings, **ON_CPU}).losses
    job.call("train", {**settings, **ON_CPU}, ["--stop-after", 1], code=75)
    job.call("train", settings, ranks=3, env=emulator(gpus=3, order="late", trace=tmp_path))
    losses = [line["loss"] for line in read_jsonl(job.output / "metrics.jsonl") if "loss" in line]
    assert losses == pytest.approx(expected, abs=1e-5)
    calls = {line["call"].split()[0] for line in read_trace(tmp_path, rank=1).of("collective")}
    assert calls == {"ncclBroadcast", "ncclAllGather", "ncclReduceScatter", "ncclAllReduce"}


def test_gpus_without_peer_access_get_the_remedy(job):
    result = job.call("train", ranks=2, code=1, env=emulator(fault="no-peer-access"))
    assert "set NCCL_CUMEM_HOST_ENABLE=0" in result.stderr


@pytest.mark.parametrize("command", ["train", "eval", "generate"])
def test_a_hung_gpu_ends_a_lone_rank(job, tiny_model, command):
    timeout = "distributed.timeout=1s"
    arguments = [tiny_model, timeout, "--prompt", "a"] if command == "generate" else [job.config, timeout]
    result = peftrun(command, *arguments, code=1, env=emulator(dry=True, fault="hung-norm"))
    assert "its GPU has finished no work for 1.0s" in only_error(result)


def test_the_work_queued_at_once_may_take_longer_than_the_timeout(tmp_path):
    # In the late order the whole pass is queued before any of it runs. It takes 9 s, and a block 0.3 s.
    model = stack.make_model(tmp_path / "model", num_hidden_layers=30)
    job = Job(tmp_path, model, stack.token_rows(1), {"distributed.timeout": "6s"})
    start = time.monotonic()
    job.evaluate(env=emulator(order="late", fault="slow-norm"))
    assert time.monotonic() - start > 9


@pytest.mark.parametrize(("gpu", "dtype"), [("t4", "float32"), ("a100", "bfloat16")])
def test_qwen3_moe_never_chooses_float16(tmp_path, gpu, dtype):
    job = job_without_weights(tmp_path, dataclasses.replace(SHAPES["qwen3-30b-a3b"], layers=1))
    assert plan(job, env=emulator(gpu))["dtype"] == dtype


@pytest.mark.parametrize(("device", "ranks"), [("auto", 2), ("cpu", 1)])
def test_automatic_ranks_are_the_visible_gpus_unless_the_job_is_for_the_cpu(job, device, ranks):
    env = {"CUDA_VISIBLE_DEVICES": "0,2"}
    log = job.call("eval", {"distributed.device": device}, ["--ranks", "auto"], env=env).stderr
    assert f"] {ranks} rank" in log and ("GPU 0" in log) == (device == "auto")
