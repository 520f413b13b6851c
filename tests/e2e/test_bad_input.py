"""Bad input gives one message, with the file, the place and a remedy; exit code 2; no hang; and nothing written."""

import json
import shutil

import pytest
import python_stack as stack
import torch
from harness import GPUS, LFS_POINTER, edit_json, edit_tensors, only_error, peftrun, write_jsonl


def cut(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])


def assert_mentions(message, *parts):
    for part in parts:
        assert str(part) in message


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture(scope="module")
def good_adapter(tiny_model, tmp_path_factory):
    return stack.make_adapter(stack.load_base(tiny_model), tmp_path_factory.mktemp("adapter"))


@pytest.fixture
def adapter(good_adapter, tmp_path):
    return shutil.copytree(good_adapter, tmp_path / "adapter")


@pytest.mark.parametrize(
    ("overrides", "parts"),
    [
        ({"train.epocs": 3}, ["train.epocs", "train.epochs"]),
        ({"train.learning_rate": "fast"}, ["train.learning_rate", "fast"]),
        ({"train.router_aux_loss": 0.01}, ["train.router_aux_loss", "no experts"]),
        ({"adapter.targets": ["q_proj", "c_attn"]}, ["adapter.targets", "'c_attn'", "k_proj", "down_proj"]),
        ({"adapter.targets": ["proj"]}, ["'proj' matches no"]),
        ({"adapter.targets": "q_proj"}, ["regex over the whole path", "[q_proj, v_proj]"]),
        ({"adapter.targets": "(q_proj"}, ["not a valid regex", "character 8"]),
        ({"distributed.shard_over": 3}, ["distributed.shard_over", "does not divide"]),
        (
            {"distributed.offload": "both", "train.gradient_checkpointing": False},
            ["distributed.offload", "train.gradient_checkpointing"],
        ),
        ({"model.path": "./nowhere"}, ["./nowhere"]),
        ({"data.train": "nowhere.jsonl"}, ["nowhere.jsonl"]),
    ],
)
def test_bad_settings(job, overrides, parts):
    assert_mentions(job.refusal(overrides, ranks=2), *parts)


def test_a_repeated_key_gives_its_line(job):
    lines = len(job.config.read_text().splitlines())
    job.config.write_text(job.config.read_text() + "adapter:\n  rank: 4\n  rank: 8\n")
    assert_mentions(job.refusal(ranks=3), f"job.yaml:{lines + 3}", "adapter.rank")


@pytest.mark.parametrize("arguments", [[], ["trian"], ["train"], ["train", "a.yaml", "--fast"]])
def test_bad_command_lines(arguments):
    message = only_error(peftrun(*arguments, ranks=2, code=2))
    assert "--help" in message or "did you mean train" in message


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ('{"input_ids": [1, 2]}\n{"input_ids": [1, 2\n', ["train.jsonl:2"]),
        ('{"input_ids": [1, 2]}\n{"input_ids": [1, 9999]}\n', ["train.jsonl:2", "9999"]),
        ('{"question": "a", "answer": "b"}\n', ["train.jsonl:1", "question", "columns"]),
        (LFS_POINTER, ["train.jsonl", "Git LFS pointer"]),
    ],
)
def test_bad_data(job, content, parts):
    job.data.write_text(content)
    assert_mentions(job.refusal(ranks=3), *parts)


def test_rows_that_truncation_leaves_no_target_are_reported_and_none_left_is_an_error(job):
    late = {"input_ids": [1, 2, 3, 4, 5, 6], "labels": [-100] * 5 + [6]}
    write_jsonl(job.data, [late, {"input_ids": [1, 2, 3]}])
    result = job.call("eval", {"data.max_length": 4}, ["--json"])
    assert json.loads(result.stdout)["examples"] == 1
    assert "no trained token" in result.stderr
    write_jsonl(job.data, [late])
    assert_mentions(job.refusal({"data.max_length": 4}, ranks=2), "max_length")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("fault", ["Git LFS pointer", "cut off"])
def test_a_pointer_or_a_cut_off_download_as_any_model_file(job, model, name, fault):
    if fault == "cut off":
        cut(model / name, 0.5)
    else:
        (model / name).write_text(LFS_POINTER)
    assert_mentions(job.refusal({"model.path": model}, ranks=2), model / name, fault)


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"model_type": "llama5"}, ["model_type", "llama5", "'llama'"]),
        ({"rope_parameters": {"rope_type": "spiral"}}, ["rope_parameters.rope_type", "spiral", "yarn"]),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, ["rope_scaling.type", "dynamic"]),
        ({"rope_scaling": {"type": "linear"}}, ["rope_scaling.factor", "missing"]),
        ({"hidden_act": "relu"}, ["hidden_act", "relu"]),
        ({"hidden_size": "40"}, ["hidden_size", "whole number"]),
        ({"num_key_value_heads": 3}, ["num_key_value_heads", "divide"]),
        ({"quantization_config": {"quant_method": "hqq"}}, ["quantization_config", "hqq"]),
        ({"intermediate_size": 80}, ["gate_proj", "[76, 40]", "[80, 40]"]),
        ({"num_hidden_layers": 4}, ["model.layers.3", "lack"]),
        ({"num_hidden_layers": 2}, ["model.layers.2", "no place"]),
    ],
)
def test_bad_model_configs(job, model, changes, parts):
    edit_json(model / "config.json", **changes)
    assert_mentions(job.refusal({"model.path": model}), "config.json", *parts)


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight", "lm_head.weight"])
def test_a_bad_weight_that_only_one_rank_reads_stops_all(job, model, name):
    edit_tensors(model / "model.safetensors", lambda tensors: tensors[name].view(-1)[-1:].fill_(torch.nan))
    assert_mentions(job.refusal({"model.path": model}, ranks=3), "model.safetensors", name, "NaN")


def test_int8_refuses_a_weight_beyond_float16_that_nf4_takes(job, model):
    name = "model.layers.1.mlp.up_proj.weight"
    edit_tensors(model / "model.safetensors", lambda tensors: tensors[name].view(-1)[-1:].fill_(70_000))
    assert_mentions(job.refusal({"model.path": model, "model.quantization": "int8"}), name, "beyond float16")
    assert len(job.train({"model.path": model}).losses) == 2


def test_an_index_must_name_files_that_are_in_its_folder(job, tmp_path):
    model = stack.make_model(tmp_path / "model", max_shard_size="100KB")
    index = model / "model.safetensors.index.json"
    files = json.loads(index.read_text())["weight_map"]
    for name, part in [("../elsewhere.safetensors", "outside"), ("absent.safetensors", "absent.safetensors")]:
        edit_json(index, weight_map={**files, "model.norm.weight": name})
        assert_mentions(job.refusal({"model.path": model}), part)


def test_a_setting_that_contradicts_init_from_is_not_ignored(job, adapter):
    assert_mentions(job.refusal({"adapter.init_from": adapter, "adapter.rank": 8}), "adapter.rank", "has 5")
    job.train({"adapter.init_from": adapter, "adapter.rank": 5})


def test_a_launcher_that_mpi_does_not_know_is_refused(job):
    assert_mentions(job.refusal(env={"SLURM_STEP_NUM_TASKS": "2"}), "2 tasks", "SLURM_STEP_NUM_TASKS", "mpirun")


def test_cuda_without_a_gpu_is_refused(job):
    message = job.refusal({"distributed.device": "cuda"}, ranks=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_mentions(message, "GPU", "distributed.device=cpu")


@pytest.mark.skipif(GPUS > 0, reason="needs a host where no GPU is found")
def test_a_job_that_was_given_gpus_never_runs_on_the_cpu_unasked(job):
    given = {"SLURM_JOB_GPUS": "0,1", "CUDA_VISIBLE_DEVICES": "GPU-absent"}
    auto = {"distributed.device": "auto"}
    assert_mentions(job.refusal(auto, ranks=2, env=given), "SLURM_JOB_GPUS=0,1", "CUDA", "distributed.device=cpu")
    assert_mentions(only_error(job.call("plan", auto, code=2, env=given)), "SLURM_JOB_GPUS=0,1", "--memory")
    assert_mentions(only_error(peftrun("doctor", code=2, env=given)), "SLURM_JOB_GPUS=0,1", "--device cpu")
    assert_mentions(job.refusal(auto, env={**given, "CUDA_VISIBLE_DEVICES": ""}), "SLURM_JOB_GPUS=0,1")
    assert "on CPU" in job.call("eval", auto, env={"CUDA_VISIBLE_DEVICES": ""}).stderr
    assert "on CPU" in job.call("eval", {"distributed.device": "cpu"}, env=given).stderr


def test_ordinary_text_cannot_be_the_pad_token(job):
    assert "'!' is ordinary text" in job.refusal({"tokenizer.pad_token": "!"})


def test_an_unfinished_run_is_not_taken_for_its_result(job, tmp_path):
    job.call("train", None, ["--stop-after", 1], code=75)
    assert "has not saved an adapter" in only_error(peftrun("merge", job.output, "--output", tmp_path / "m", code=2))
    job.call("train")
    job.call("train", {"train.epochs": 3}, ["--stop-after", 1], code=75)
    assert "its run is unfinished" in peftrun("merge", job.output, "--output", tmp_path / "m").stderr
