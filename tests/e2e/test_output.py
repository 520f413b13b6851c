"""What a run prints and leaves in its output folder."""

import fcntl
import json
import os

import pytest
import python_stack as stack
import yaml
from harness import (
    Job,
    contents,
    finish,
    hub_environment,
    launcher,
    only_error,
    read_jsonl,
    start,
    write_jsonl,
)
from mock_hub import MockHub


def test_a_run_leaves_its_files_and_speaks_once(job, tiny_model):
    result = job.call("train", {"data.eval": 2, "train.epochs": 2, "train.eval_every": "1epoch"}, ranks=3)
    assert result.stdout.count("The adapter is in") == 1
    assert result.stderr.count("step 1/4  loss") == 1

    files = contents(job.output)
    own = {"adapter_model.safetensors", "adapter_config.json", "README.md", "loss.svg", "peftrun.json", "metrics.jsonl"}
    assert files.keys() == own | {"tokenizer.json", "tokenizer_config.json"}
    assert files["tokenizer.json"] == (tiny_model / "tokenizer.json").read_bytes()
    record = json.loads(files["peftrun.json"])
    assert (record["format_version"], record["base"]["quantization"]) == (1, "nf4")
    assert record["config"]["train"]["epochs"] == 2

    lines = read_jsonl(job.output / "metrics.jsonl")
    order = [(line["step"], "eval_loss" in line) for line in lines]
    assert order == [(0, True), (1, False), (2, False), (2, True), (3, False), (4, False), (4, True)]
    fields = {
        "step",
        "loss",
        "learning_rate",
        "grad_norm",
        "tokens",
        "target_tokens",
        "seconds",
        "gathered_bytes",
    }
    assert lines[1].keys() == fields
    measured = job.evaluate({"data.eval": 2}, adapter=job.output)["loss"]
    assert measured == pytest.approx(lines[-1]["eval_loss"], abs=1e-5)


@pytest.mark.parametrize(("interval", "steps"), [(3, [0, 3, 4]), ("0.001s", [0, 1, 2, 3, 4]), ("1h", [0, 4])])
def test_evaluation_intervals(job, interval, steps):
    run = job.train({"data.eval": 2, "train.max_steps": 4, "train.eval_every": interval}, ranks=2)
    assert [line["step"] for line in read_jsonl(run.folder / "metrics.jsonl") if "eval_loss" in line] == steps


def test_a_finished_run_is_left_alone_and_another_is_refused(job):
    job.call("train")
    before = contents(job.output)
    assert "already finished" in job.call("train", {"train.micro_batch_tokens": 8}, ranks=2).stdout
    assert "train.seed" in only_error(job.call("train", {"train.seed": 1}, ranks=2, code=2))
    write_jsonl(job.data, stack.token_rows(8, seed=1))
    assert "content of the data" in only_error(job.call("train", code=2))
    assert contents(job.output) == before


def test_overwrite_removes_only_what_peftrun_wrote_and_not_before_the_input_is_known_good(job):
    job.call("train")
    (job.output / "notes.txt").write_text("mine")
    before = contents(job.output)
    job.call("train", {"adapter.targets": ["nothing"]}, ["--overwrite"], code=2)
    assert "would replace" in only_error(job.call("train", {"adapter.init_from": job.output}, ["--overwrite"], code=2))
    assert contents(job.output) == before

    job.call("train", {"train.max_steps": 1, "train.seed": 1}, ["--overwrite"])
    after = contents(job.output)
    assert after["notes.txt"] == b"mine"
    assert after["adapter_model.safetensors"] != before["adapter_model.safetensors"]
    assert len(read_jsonl(job.output / "metrics.jsonl")) == 1


def test_someone_elses_files_are_not_replaced_unasked(job):
    job.output.mkdir()
    (job.output / "README.md").write_text("mine")
    assert "README.md" in only_error(job.call("train", code=2))
    assert contents(job.output) == {"README.md": b"mine"}
    assert "not a folder" in only_error(job.call("train", {"output.dir": job.output / "README.md" / "x"}, code=2))


def test_a_folder_in_use_is_refused(job):
    job.output.mkdir()
    descriptor = os.open(job.output, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    assert "another job" in only_error(job.call("train", ranks=2, code=2))
    os.close(descriptor)
    job.call("train")


def test_a_failed_save_leaves_no_partial_adapter_and_the_same_command_recovers(job):
    # Files may have 16 KiB, which the adapter exceeds.
    limited = [
        "bash",
        "-c",
        "trap '' XFSZ; ulimit -f 16; exec \"$@\"",
        "-",
        "peftrun",
        *job.arguments("train"),
    ]
    result = finish(start(limited))
    assert result.returncode == 1
    assert "adapter_model.safetensors: cannot write it" in only_error(result)
    assert list((job.output / "checkpoints").iterdir()) == []
    assert contents(job.output).keys() == {"peftrun.json", "metrics.jsonl"}
    job.call("train")
    assert len(read_jsonl(job.output / "metrics.jsonl")) == 2


def test_a_diverged_run_stops_on_every_rank_and_saves_nothing(job):
    result = job.call("train", {"train.learning_rate": 1e30, "train.epochs": 5}, ranks=2, code=1)
    assert "diverged" in only_error(result)
    assert not (job.output / "adapter_model.safetensors").exists()


def test_eval_warns_of_another_quantization(job):
    adapter = job.train().folder
    assert "warning" not in job.call("eval", flags=["--adapter", adapter]).stderr
    assert (
        "trained on a base with nf4" in job.call("eval", {"model.quantization": "none"}, ["--adapter", adapter]).stderr
    )


def test_show_config_prints_once_what_loads_back(job):
    text = job.call("show-config", {"train.epochs": 3}, ranks=2).stdout
    assert text.count("model:") == 1
    assert yaml.safe_load(text)["train"]["epochs"] == 3
    job.config.write_text(text)
    assert job.call("show-config").stdout == text


def test_one_rank_downloads_a_hub_model_and_the_cache_then_serves_offline(tiny_model, tmp_path):
    job = Job(tmp_path, "org/tiny", [{"text": "some words"}])
    with MockHub() as hub:
        hub.publish_folder("org/tiny", tiny_model)
        env = hub_environment(hub, tmp_path)
        online = job.train(ranks=3, env=env)
        assert hub.bytes_sent() < 1.5 * sum(path.stat().st_size for path in tiny_model.iterdir())
        assert "org/absent" in job.refusal({"model.path": "org/absent"}, ranks=2, env=env)
    offline = job.train(env={**env, "HF_HUB_OFFLINE": "1"})
    assert offline.losses == pytest.approx(online.losses, abs=1e-5)
    assert json.loads((online.folder / "adapter_config.json").read_text())["base_model_name_or_path"] == "org/tiny"


def test_ranks_that_see_different_data_are_refused(job):
    for name, seed in [("a", 0), ("b", 1)]:
        (job.folder / name).mkdir()
        write_jsonl(job.folder / name / "rows.jsonl", stack.token_rows(4, seed))
    command = ["peftrun", *job.arguments("train", {"data.train": "rows.jsonl"})]
    by_rank = 'cd "$0/$(tr 01 ab <<<"$OMPI_COMM_WORLD_RANK")" && exec "$@"'
    result = finish(start([*launcher(2), "bash", "-c", by_rank, job.folder, *command]))
    assert result.returncode == 2
    assert "its data differs from rank 0's" in only_error(result)


def test_ranks_that_are_given_different_settings_are_refused(job):
    command = ["peftrun", *job.arguments("train")]
    result = finish(start([*launcher(2)[:-1], 1, *command, ":", "-n", 1, *command, "model.dtype=float16"]))
    assert result.returncode == 2
    assert "its command line differs from rank 0's" in only_error(result)


def test_a_finished_run_is_cleared_of_what_a_kill_left(job):
    job.call("train")
    leftover = job.output / ".peftrun.json.123.peftrun-partial"
    leftover.write_text("{")
    assert "already finished" in job.call("train").stdout
    assert not leftover.exists()
