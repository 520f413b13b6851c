"""`peftrun plan`, the `auto` settings that follow from it, and the refusal of a job that cannot fit."""

import json
import re
import shutil

import families
import pytest
import python_stack as stack
from harness import DEVICE, Float32Job, Job, Run, finish, hub_environment, launcher, only_error, start
from mock_hub import MockHub
from safetensors.torch import load_file

GIB = 2**30
LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}
on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="it is about CPU ranks")


def plan(job, overrides=None, *flags, **options):
    return json.loads(job.call("plan", overrides, [*flags, "--json"], **options).stdout)


@pytest.fixture
def large_job(tmp_path):
    """A config.json and nothing else."""
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text(json.dumps(LLAMA_70B))
    settings = {"distributed.device": "auto", "data.train": tmp_path / "absent.jsonl"}
    return Job(tmp_path, tmp_path / "model", [], settings)


def test_the_plan_gives_what_training_then_does(tiny_model, tmp_path):
    settings = {"adapter.type": "dora", "tokenizer.add_tokens": ["<new>"], "train.batch_size": 4, "train.epochs": 1.5}
    job = Job(tmp_path, tiny_model, stack.token_rows(10), {**settings, "adapter.modules_to_save": ["norm"]})
    planned, run = plan(job, None, "--ranks", 2), job.train(ranks=2)
    saved = sum(tensor.numel() for tensor in load_file(run.folder / "adapter_model.safetensors").values())
    assert planned["fits"]
    assert planned["steps"] == len(run.losses) == 5
    assert planned["trainable_parameters"] == saved
    assert planned["per_step"]["gathered_bytes"] == pytest.approx(run.column("gathered_bytes")[0], rel=0.02)
    assert planned["bytes_per_rank"] == sum(planned["parts"].values())
    assert plan(job, {"adapter.init_from": run.folder})["trainable_parameters"] == saved


@on_cpu
def test_the_plan_bounds_the_peak_of_dpo_over_an_adapter_with_prompts_that_are_not_shared(tmp_path):
    # longrope keeps a pair's two prompts apart.
    rope = {"rope_type": "longrope", "rope_theta": 50.0, "short_factor": [1.0] * 32, "long_factor": [2.0] * 32}
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 6, "num_attention_heads": 2}
    config = families.tiny_config("phi3", **sizes, rope_parameters=rope, max_position_embeddings=512)
    model = stack.make_model(tmp_path / "model", config=config)
    earlier = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "sft", r=256, use_dora=True)
    pairs = [{"prompt": "a" * (250 + row) + ":", "chosen": "yes", "rejected": "no"} for row in range(8)]
    settings = {"train.objective": "dpo", "model.base_adapters": [earlier], "train.micro_batch_tokens": 8192}
    job = Job(tmp_path, model, pairs, {**settings, "adapter.type": "dora"})
    planned = plan(job)["bytes_per_rank"]
    peak = float(re.search(r"held at most ([\d.]+) MiB", job.train().result.stdout)[1]) * 2**20
    assert peak <= planned <= 1.15 * peak


@pytest.mark.parametrize("epochs", [1, 10**6])
def test_a_pair_that_shares_nothing_is_planned_for_among_longer_ones_that_share_much(tiny_model, tmp_path, epochs):
    def activations(pairs):
        settings = {"train.objective": "dpo", "train.batch_size": 1, "train.gradient_checkpointing": True}
        return plan(Job(tmp_path, tiny_model, pairs, {**settings, "train.epochs": epochs}))["parts"]["activations"]

    alike = {"prompt": "p" * 102, "chosen": "c", "rejected": "r"}
    unlike = {"prompt": "p", "chosen": "c" * 100, "rejected": "r" * 100}
    assert activations([alike] * 9 + [unlike]) >= activations([unlike]) > 1.3 * activations([alike])


def test_a_run_with_too_many_steps_to_look_at_follows_the_same_curve(tiny_model, tmp_path):
    settings = {"train.batch_size": 6, "train.micro_batch_tokens": 40, "train.schedule": "constant", "train.warmup": 0}
    job = Float32Job(tmp_path, tiny_model, stack.token_rows(20), settings)
    short = job.train()
    assert plan(job, {"train.epochs": 10**6})["bytes_per_rank"] >= plan(job)["bytes_per_rank"]
    endless = job.call("train", {"train.epochs": 10**6}, ["--stop-after", 4], ranks=2, code=75)
    assert Run(job.output, endless).losses == pytest.approx(short.losses, abs=1e-4)


def test_cards_are_planned_for_from_the_config_alone(large_job):
    roomy = plan(large_job, None, "--ranks", 2, "--memory", "80GB")
    assert (roomy["fits"], roomy["device"], roomy["dtype"], roomy["steps"]) == (True, "cuda", "bfloat16", None)
    assert "absent.jsonl" in roomy["data_problem"]
    assert (roomy["parameters"], roomy["trainable_parameters"]) == (70_553_706_496, 207_093_760)
    embeddings = 2 * 128256 * 8192
    assert 2 * roomy["parts"]["base"] == pytest.approx(
        (roomy["parameters"] - embeddings) * 4.127 / 8 + 2 * embeddings, rel=1e-3
    )
    assert roomy["settings"]["offload"] == "none"

    settings = {"train.max_steps": 7, "train.micro_batch_tokens": 2048}
    small = plan(large_job, settings, "--ranks", 2, "--memory", "20GiB")
    assert (small["fits"], small["steps"], small["parts"]["base"]) == (True, 7, 0)
    assert small["bytes_per_rank"] < 20 * GIB
    assert small["bytes_per_host"] > 2 * roomy["parts"]["base"]
    # Shards that fill most of the host leave the GPUs' passes as wide as they were.
    snug = plan(large_job, settings, "--ranks", 2, "--memory", "20GiB", "--host-memory", "56GiB")
    assert snug["settings"] == small["settings"]
    assert snug["settings"]["micro_batches_per_sweep"] > 1
    assert not plan(large_job, None, "--ranks", 2, "--memory", "20GiB", "--host-memory", "32GiB")["fits"]


def test_each_piece_of_advice_makes_the_job_fit(large_job):
    fixed = {"distributed.offload": "none", "data.max_length": 8192}
    planned = plan(large_job, fixed, "--ranks", 2, "--memory", "32GiB")
    assert not planned["fits"]
    *settings, more_ranks = planned["advice"]
    assert [setting.split("=")[0] for setting in settings] == ["set distributed.offload", "set data.max_length"]
    for setting in settings:
        assert plan(large_job, fixed, setting.removeprefix("set "), "--ranks", 2, "--memory", "32GiB")["fits"]
    assert plan(large_job, fixed, "--ranks", more_ranks.split()[1], "--ranks-per-host", 2, "--memory", "32GiB")["fits"]
    text = large_job.call("plan", fixed, ["--ranks", 2, "--memory", "32GiB"]).stdout
    assert all(part in text for part in ["It does not fit", "unknown without the data", *planned["advice"]])


@on_cpu
@pytest.mark.parametrize(
    ("overrides", "flags", "cause"),
    [
        ({}, ["--memory", "24"], "--memory: '24' is not a size"),
        ({}, ["--ranks", 2, "--ranks-per-host", 4], "--ranks-per-host"),
        ({"distributed.shard_over": 3}, ["--ranks", 4], "does not divide"),
        ({"distributed.device": "cuda"}, [], "--memory 24GiB"),
    ],
)
def test_a_machine_that_makes_no_sense_is_refused(large_job, overrides, flags, cause):
    assert cause in only_error(large_job.call("plan", overrides, flags, code=2, env={"CUDA_VISIBLE_DEVICES": ""}))


def test_neither_a_plan_nor_a_refusal_downloads_weights(tiny_model, tmp_path):
    job = Job(tmp_path, "org/tiny", stack.token_rows(4))
    with MockHub() as hub:
        hub.publish_folder("org/tiny", tiny_model)
        env = {**hub_environment(hub, tmp_path), "PEFTRUN_HOST_MEMORY": "100MiB"}
        assert not plan(job, env=env)["fits"]
        message = job.refusal(env=env)
        assert all(part in message for part in ["does not fit", "100.0 MiB", "PEFTRUN_HOST_MEMORY"])
        assert hub.bytes_sent("safetensors") == 0
        job.call("prepare", env=env)  # A login node need not hold the job.
        assert hub.bytes_sent("safetensors") > 0


def test_a_finished_run_merges_on_a_machine_too_small_to_train_it(job):
    small = {"PEFTRUN_HOST_MEMORY": "100MiB"}
    job.call("train")
    assert "already finished" in job.call("train", {"output.merged": True}, env=small).stdout
    assert (job.output / "merged" / "config.json").exists()
    for overrides, flags in [({"train.epochs": 2}, []), ({}, ["--overwrite"])]:
        assert "does not fit" in only_error(job.call("train", overrides, flags, code=2, env=small))
    assert "already finished" in job.call("train").stdout


@on_cpu
def test_auto_gives_up_speed_as_memory_shrinks(large_job):
    def on_host(memory, *flags):
        overrides = {"distributed.device": "cpu", "data.max_length": 128, "train.batch_size": 32}
        return plan(large_job, overrides, "--host-memory", memory, *flags)

    vast, roomy = on_host("1TiB"), on_host("80GiB")
    tight = on_host(f"{roomy['bytes_per_host']}B")
    assert [each["settings"]["gradient_checkpointing"] for each in (vast, roomy, tight)] == [False, True, True]
    assert tight["fits"]
    assert tight["settings"]["micro_batch_tokens"] < roomy["settings"]["micro_batch_tokens"] == 1024
    assert not on_host(f"{roomy['bytes_per_host']}B", "--ranks", 16)["fits"]  # They share the host.


@on_cpu
def test_ranks_of_unlike_hosts_choose_alike_and_resume_to_the_same_bytes(tiny_model, tmp_path):
    rows = [{"input_ids": list(range(row, row + 128))} for row in range(64)]
    job = Job(tmp_path, tiny_model, rows, {"train.batch_size": 32})
    roomy = plan(job, None, "--ranks", 2)
    assert not roomy["settings"]["gradient_checkpointing"]
    small = f"{roomy['bytes_per_rank']}B"
    passes = plan(job, None, "--ranks", 2, "--memory", small)["per_step"]["sweeps"]
    assert passes > 1

    def train(*flags):
        command = ["peftrun", *job.arguments("train", None, flags)]
        second = ["-n", 1, "env", f"PEFTRUN_MEMORY={small}", *command]
        return finish(start([*launcher(2)[:-1], 1, *command, ":", *second]))

    whole = train()
    assert whole.returncode == 0, whole.stderr
    expected = (job.output / "adapter_model.safetensors").read_bytes()
    gathered = json.loads((job.output / "metrics.jsonl").read_text().splitlines()[0])["gathered_bytes"]
    assert gathered == pytest.approx(passes * roomy["per_step"]["gathered_bytes"], rel=0.1)
    shutil.rmtree(job.output)
    assert [train("--stop-after", 1).returncode, train().returncode] == [75, 0]
    assert (job.output / "adapter_model.safetensors").read_bytes() == expected


def test_the_plan_counts_doras_vectors(large_job):
    def adapter_bytes(kind):
        return plan(large_job, {"adapter.type": kind}, "--memory", "80GiB")["parts"]["adapter"]

    # Each row has a magnitude, |W|² twice, a norm, a scale, and their product.
    rows = 80 * (3 * 8192 + 2 * 1024 + 2 * 28672)
    assert adapter_bytes("dora") - adapter_bytes("lora") == 6 * 4 * rows
