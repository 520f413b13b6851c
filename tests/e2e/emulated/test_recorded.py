"""Large jobs, recorded: their memory against the plan, their host waits, and the estimate of their speed."""

import dataclasses
import random
import shutil

import pytest
import recorded
from architectures import GLM_45_AIR
from recording import RecordedJob
from speed_model import RATES, Estimate
from workbench import SHAPES

SHORT_8B = dataclasses.replace(SHAPES["llama-3.1-8b"], layers=3)


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # A large model's adapter and checkpoint take gigabytes.


@pytest.mark.parametrize("rows", recorded.ROWS)
@pytest.mark.parametrize("machine", recorded.MACHINES)
def test_the_plan_bounds_the_allocator_and_no_block_waits_for_the_host(scratch, machine, rows):
    job = recorded.job_of(machine, rows)
    recording = job.record(scratch)
    assert recording.plan["fits"]
    assert 0 <= recorded.Comparison.of(recording).above <= recorded.MOST_ABOVE
    assert sum(trace.peak("pinned") for trace in recording.traces) < recording.plan["bytes_per_host"]
    for rank, trace in enumerate(recording.traces):
        assert trace.of("out_of_memory") == []
        assert [event["device"] for event in trace.of("context")] == [rank]
        assert len(trace.steps()) == 2
        for step in trace.steps():
            # Wide experts take turns, so the host reads their router's choices.
            is_wide = job.shape.intermediate > job.shape.hidden
            assert len(step.waits_among_blocks()) == (len(step.launches("gatherTopK")) if is_wide else 0)
            assert bool(step.launches("gatherTopK")) == bool(job.shape.experts)


@pytest.mark.parametrize("settings", [{}, {"adapter.type": "dora", "adapter.dropout": 0.05}], ids=["lora", "dora"])
def test_narrow_experts_launch_together_and_the_host_never_waits_for_them(scratch, settings):
    def record(experts):
        shape = dataclasses.replace(SHAPES["qwen3-30b-a3b"], layers=2, experts=experts, vocabulary=8192)
        (scratch / str(experts)).mkdir()
        recording = RecordedJob(shape, [2048] * 4, "h100", settings={**settings, "train.batch_size": 2})
        return recording.record(scratch / str(experts))

    few, many = record(8), record(24)
    assert recorded.Comparison.of(many).above >= 0
    step = many.traces[0].steps()[1]
    assert step.waits_among_blocks() == []
    assert len(step.of("launch", "gemm")) == len(few.traces[0].steps()[1].of("launch", "gemm"))


@pytest.mark.parametrize("recomputes", [True, False])
def test_experts_in_parts_stay_within_the_plan_and_the_host_waits_once_for_each_routing(scratch, recomputes):
    model = dataclasses.replace(GLM_45_AIR, changes={**GLM_45_AIR.changes, "num_hidden_layers": 3, "vocab_size": 8192})
    settings = {"train.batch_size": 4, "train.micro_batch_tokens": 2048, "adapter.rank": 2}
    settings |= {"distributed.expert_units": 4, "distributed.offload": "weights"}
    job = RecordedJob(model, [2048] * 8, "rtx3090", settings={**settings, "train.gradient_checkpointing": recomputes})
    recording = job.record(scratch)
    assert recording.plan["per_step"]["sweeps"] == 1
    assert recorded.Comparison.of(recording).above >= 0
    step = recording.traces[0].steps()[1]
    assert len(step.waits_among_blocks()) == len(step.launches("gatherTopK")) == 2 * 4 * (1 + recomputes)


@pytest.mark.parametrize("kind", ["lora", "dora"])
def test_spare_memory_goes_to_dequantized_weights_and_larger_micro_batches(scratch, kind):
    recording = RecordedJob(
        SHORT_8B, [2048] * 16, "h100", settings={"train.batch_size": 8, "adapter.type": kind}
    ).record(scratch)
    chosen = recording.plan["settings"]
    assert (chosen["keeps_dequantized_weights"], chosen["micro_batch_tokens"]) == (True, 16384)
    assert 0 <= recorded.Comparison.of(recording).above <= recorded.MOST_ABOVE


@pytest.mark.parametrize("options", ["", "expandable_segments:False"])
def test_the_plan_bounds_the_holes_that_many_ragged_steps_leave(scratch, monkeypatch, options):
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", options)
    draw = random.Random(0)
    lengths = [2 + min(2046, int(draw.lognormvariate(5.7, 0.9))) for _ in range(16 * 14)]
    job = RecordedJob(dataclasses.replace(SHORT_8B, layers=16), lengths, "h100", settings={"adapter.rank": 4})
    assert 0 <= recorded.Comparison.of(job.record(scratch)).above <= recorded.MOST_ABOVE


def test_offloaded_inputs_are_pinned_at_their_own_size(scratch):
    settings = {"distributed.offload": "activations", "train.batch_size": 1, "data.shuffle": False}
    (trace,) = RecordedJob(SHORT_8B, [900, 1100, 1000], "t4", settings=settings).record(scratch).traces
    assert trace.peak("pinned") == pytest.approx(3 * 1100 * 4096 * 2, rel=0.02)


@pytest.mark.parametrize("gpu", ["h100", "t4"])
def test_the_estimate_counts_a_steps_work(scratch, gpu):
    step = RecordedJob(SHORT_8B, [3000], gpu, settings={"train.gradient_checkpointing": False}).record_step(scratch)
    estimate = Estimate(step, RATES[gpu], 3000, SHORT_8B)
    tokens, hidden, inner = 3000, 4096, 14336
    weights = 3 * (hidden * (2 * hidden + 2 * 1024) + 3 * hidden * inner) + hidden * 128256
    assert estimate.total("GEMM").flops == pytest.approx(4 * tokens * weights, rel=0.01)
    assert estimate.by_kernel["attention forward"].flops == 3 * 2 * tokens * tokens * hidden
    assert estimate.by_kernel["activate"].bytes == pytest.approx(3 * tokens * 3 * inner * 2, rel=0.01)
    assert estimate.total().launches == len(step.of("launch", "gemm"))
    assert estimate.host_waits == 3
    assert 1 < estimate.seconds * RATES[gpu].narrow_flops / estimate.total("GEMM").flops < 2


def test_the_estimate_counts_windows_and_the_delta_rule(scratch):
    def by_kernel(name, **sizes):
        shape = dataclasses.replace(SHAPES[name], hidden=256, intermediate=256, vocabulary=1024, **sizes)
        (scratch / name).mkdir()
        job = RecordedJob(shape, [2048], "h100", settings={"train.gradient_checkpointing": False})
        return Estimate(job.record_step(scratch / name), RATES["h100"], 2048, shape).by_kernel

    # One block sees half the example, and the other two tiles of 128 keys.
    assert by_kernel("gpt-oss-20b", layers=2)["attention forward"].flops == 4 * 2048 * 64 * 64 * (1024 + 256)
    # Token by token, the rule multiplies by each head's state three times. Chunks add to that.
    by_tokens = 3 * 2048 * 32 * 3 * 2 * 128 * 128
    assert 1 < by_kernel("qwen3.5-9b", layers=4)["delta_rule_scan"].flops / by_tokens < 1.5


def test_the_estimate_counts_the_experts_work(scratch):
    tokens, hidden, inner, experts, picks, rank = 2048, 512, 256, 16, 8, 16
    shape = dataclasses.replace(
        SHAPES["qwen3-30b-a3b"], layers=1, hidden=hidden, intermediate=inner, experts=experts, vocabulary=1024
    )
    job = RecordedJob(shape, [tokens], "h100", settings={"train.gradient_checkpointing": False})
    work = Estimate(job.record_step(scratch), RATES["h100"], tokens, shape).by_kernel["GEMM, multiply_many_rows"]
    base, adapter = 3 * hidden * inner, 3 * rank * (hidden + inner)
    # Both passes read NF4's codes and scales, and the adapter's floats. Padding adds a few FLOPs.
    assert work.weight_bytes == pytest.approx(2 * experts * (base * 33 / 64 + 4 * adapter), rel=0.02)
    assert 1 < work.flops / (4 * tokens * picks * (base + adapter)) < 1.15
