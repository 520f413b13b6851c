"""Stopping and resuming a run, on the same ranks or on others, and what is kept of its checkpoints."""

import json
import shutil
import subprocess
import time

import pytest
import python_stack as stack
from harness import (
    DEVICE,
    FLOAT32,
    ROOT,
    Float32Job,
    Job,
    Run,
    contents,
    edit_json,
    edit_tensors,
    only_error,
    peftrun,
    read_jsonl,
    write_jsonl,
)
from preferences import BETA, DPO, text_pairs

# Three steps an epoch, so a stop after step 2 leaves an epoch's end ahead.
LONG = {"train.batch_size": 4, "train.epochs": 2, "train.learning_rate": 1e-2, "data.eval": 2, "train.eval_every": 2}
SFT = {"adapter.type": "dora", "adapter.dropout": 0.2, "adapter.modules_to_save": ["lm_head", "norm"]}


def steps_in(folder):
    return sorted(int(path.name.removeprefix("step-")) for path in folder.glob("checkpoints/step-*"))


def without_times(folder):
    lines = read_jsonl(folder / "metrics.jsonl")
    return [{key: value for key, value in line.items() if key not in {"seconds", "gathered_bytes"}} for line in lines]


def assert_same_result(folder, expected):
    if DEVICE == "cpu":
        assert contents(folder)["adapter_model.safetensors"] == contents(expected)["adapter_model.safetensors"]
        assert without_times(folder) == without_times(expected)
    assert_same_curve(folder, expected)


def assert_same_curve(folder, expected):
    for line, wanted in zip(without_times(folder), without_times(expected), strict=True):
        assert line == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("objective", ["sft", "dpo"])
def test_a_resumed_run_has_the_same_bytes_and_on_other_ranks_the_same_curve(tiny_model, tmp_path, objective):
    earlier = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "earlier", use_dora=True)
    if objective == "sft":
        job = Float32Job(tmp_path, tiny_model, stack.token_rows(12), {**LONG, **SFT, "model.base_adapters": [earlier]})
    else:
        job = Float32Job(tmp_path, tiny_model, text_pairs(12), {**LONG, **DPO, "adapter.init_from": earlier})
    unbroken = job.train(ranks=2).folder
    stopped = job.call("train", flags=["--stop-after", 2], ranks=2, code=75)
    assert stopped.stdout.count("Stopped after step 2 of 6") == 1
    assert "error" not in stopped.stderr
    assert not (job.output / "adapter_model.safetensors").exists()

    elsewhere = tmp_path / "elsewhere"
    shutil.copytree(job.output / "checkpoints", elsewhere / "checkpoints")
    assert "resuming from" in job.call("train", flags=["--overwrite"], ranks=2).stderr
    assert_same_result(job.output, unbroken)
    job.call("train", {"output.dir": elsewhere}, ["--stop-after", 2], ranks=3, code=75)
    job.call("train", {"output.dir": elsewhere, "train.micro_batch_tokens": 30}, ["--stop-after", 2])
    assert_same_curve(elsewhere, unbroken)


def test_kept_reference_scores_are_restored_and_a_checkpoint_may_lack_them(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, text_pairs(12), {**LONG, **DPO})
    unbroken = job.train().folder
    job.call("train", flags=["--stop-after", 3], code=75)

    def resume_after(edit, name):
        checkpoint = shutil.copytree(job.output / "checkpoints", tmp_path / name / "checkpoints") / "step-3"
        edit_tensors(checkpoint / "state.safetensors", edit)
        files = sorted(path.name for path in checkpoint.iterdir() if path.name != "SHA256SUMS")
        (checkpoint / "SHA256SUMS").write_bytes(subprocess.check_output(["sha256sum", *files], cwd=checkpoint))
        assert "resuming from" in job.call("train", {"output.dir": tmp_path / name}, ranks=2).stderr
        return tmp_path / name

    assert_same_curve(resume_after(lambda tensors: tensors.pop("reference_scores"), "without"), unbroken)
    shifted = resume_after(lambda tensors: tensors["reference_scores"].sub_(10), "shifted")
    rewards = [
        [line for line in without_times(run) if "loss" in line][3]["reward_chosen"] for run in [shifted, unbroken]
    ]
    assert rewards[0] - rewards[1] == pytest.approx(10 * BETA, abs=1e-4)


def test_the_loss_scale_and_skipped_steps_survive(tmp_path):
    model = stack.make_model(tmp_path / "model")
    edit_tensors(model / "model.safetensors", lambda tensors: tensors["lm_head.weight"].mul_(20))
    job = Job(tmp_path, model, [{"input_ids": [1, 2, 3]}], {"model.dtype": "float16", "train.max_steps": 14})
    unbroken = job.train()
    stop = unbroken.column("skipped").index(False) + 1
    assert 1 < stop < 13
    job.call("train", flags=["--stop-after", stop], code=75)
    job.call("train")
    assert_same_result(job.output, unbroken.folder)


def test_damaged_checkpoints_are_passed_over_and_step_10_is_newer_than_step_9(job, tmp_path):
    settings = {"train.max_steps": 14, "output.save_every": 1, "output.keep": 4, "adapter.dropout": 0.1}
    unbroken = job.train(settings).folder
    job.call("train", settings, ["--stop-after", 12], code=75)
    assert steps_in(job.output) == [9, 10, 11, 12]
    state = job.output / "checkpoints" / "step-12" / "state.safetensors"
    whole = state.read_bytes()
    state.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    (job.output / "checkpoints" / "step-11" / "checkpoint.json").unlink()
    (job.output / "checkpoints" / "step-9" / "notes.txt").write_text("mine")

    log = job.call("train", settings).stderr
    assert "step-12 is damaged, and is passed over: state.safetensors does not match" in log
    assert "step-11 is damaged, and is passed over: checkpoint.json is missing" in log
    assert f"resuming from {job.output}/checkpoints/step-10" in log
    assert_same_result(job.output, unbroken)
    others = {path.name for path in (job.output / "checkpoints").iterdir() if not path.name.startswith("step-")}
    assert others == {"damaged-step-11", "damaged-step-12", "kept-from-step-9"}
    assert contents(job.output / "checkpoints" / "kept-from-step-9") == {"notes.txt": b"mine"}


def test_a_run_can_be_made_longer_even_when_finished_but_not_otherwise_changed(job):
    constant = {"train.schedule": "constant", "train.warmup": 0}
    unbroken = job.train({**constant, "train.epochs": 3}).folder
    job.call("train", constant)
    job.call("train", {**constant, "train.max_steps": 5}, ["--stop-after", 1], code=75)
    assert "not shorter" in only_error(job.call("train", {**constant, "train.max_steps": 4}, code=2))
    longer = {**constant, "train.epochs": 3}
    assert "train.seed: 42 there, 1 here" in only_error(job.call("train", {**longer, "train.seed": 1}, code=2))
    assert "step-3" in job.call("train", longer).stderr
    assert_same_result(job.output, unbroken)

    inside = {"adapter.init_from": job.output / "checkpoints" / "step-6"}
    assert "would replace" in only_error(job.call("train", inside, ["--overwrite"], code=2))
    shutil.rmtree(job.output / "checkpoints")
    assert "no whole checkpoint" in only_error(job.call("train", {**constant, "train.epochs": 4}, code=2))


def test_a_changed_config_of_the_base_or_of_a_frozen_adapter_is_named(job, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    adapter = stack.make_adapter(stack.load_base(model), tmp_path / "adapter")
    settings = {"model.path": model, "model.base_adapters": [adapter]}
    job.call("train", settings, ["--stop-after", "1"], code=75)
    edit_json(model / "config.json", rms_norm_eps=0.1)
    edit_json(adapter / "adapter_config.json", lora_alpha=99)
    message = only_error(job.call("train", settings, code=2))
    assert "base's config.json" in message and "adapter_config.json" in message


def test_moved_checkpoints_keep_their_date_and_cost_no_file_of_the_users(job, tmp_path):
    template = tmp_path / "chat_template.jinja"
    template.write_text("{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content }}{% endfor %}")
    job.call(
        "train",
        {"tokenizer.chat_template": template, "tokenizer.template_date": "2020-01-02"},
        ["--stop-after", "1"],
        code=75,
    )
    moved = shutil.copytree(job.output / "checkpoints", tmp_path / "moved/checkpoints").parent
    settings = {"tokenizer.chat_template": template, "output.dir": moved}
    (moved / "README.md").write_text("mine")
    assert "README.md" in only_error(job.call("train", settings, code=2))
    (moved / "README.md").unlink()
    job.call("train", settings)

    inside = {**settings, "tokenizer.chat_template": moved / "chat_template.jinja"}
    assert "would replace" in only_error(job.call("train", inside, ["--overwrite"], code=2))


def test_the_best_checkpoint_is_kept_and_loads_in_peft(job, tiny_model, tmp_path):
    # Half of the held-out rows are trained on, so their loss falls and then rises.
    held_out = stack.token_rows(2) + stack.token_rows(2, seed=1)
    settings = {"data.eval": write_jsonl(tmp_path / "eval.jsonl", held_out), "train.eval_every": 1}
    settings |= {"train.max_steps": 24, "train.learning_rate": 2e-2, "train.schedule": "constant"}
    run = job.train({**settings, **FLOAT32, "output.keep": 1, "output.keep_best": True, "output.save_every": "0.001s"})
    losses = run.column("eval_loss")
    best = losses.index(min(losses))
    assert 0 < best < 24
    assert steps_in(run.folder) == [best, 24]
    model = stack.load_adapter(stack.load_base(tiny_model), run.folder / "checkpoints" / f"step-{best}")
    assert stack.evaluate(model, held_out) == pytest.approx(losses[best], abs=5e-4)


def test_a_time_limit_or_the_slurm_jobs_end_stops_the_run(job):
    endless = {"train.max_steps": 10**6}
    assert "--stop-after 1s" in job.call("train", endless, ["--stop-after", "1s"], code=75).stdout
    first = max(steps_in(job.output))
    ending = {"SLURM_JOB_END_TIME": str(int(time.time()) + 2)}
    assert "Slurm job is about to end" in job.call("train", endless, code=75, env=ending).stdout
    assert len(Run(job.output, None).losses) == max(steps_in(job.output)) > first
    assert "'soon' is not allowed" in only_error(job.call("train", flags=["--stop-after", "soon"], code=2))


def test_a_disk_that_is_too_small_is_found_before_training(job):
    message = job.refusal({"train.max_steps": 10**9, "output.save_every": 1, "output.keep": 10**9})
    assert "free, and the run needs" in message


def test_the_checkpoint_and_adapter_of_format_1_still_open(tmp_path):
    """tests/data/format-1 is never written anew: a change that fails here would strand users' runs."""
    folder = shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "kept")
    expected = Run(folder / "finished", None)
    result = peftrun("train", "job.yaml", "output.dir=stopped", cwd=folder)
    assert "resuming from stopped/checkpoints/step-3" in result.stderr
    assert Run(folder / "stopped", None).losses == pytest.approx(expected.losses, abs=1e-4)
    measured = json.loads(peftrun("eval", "job.yaml", "--adapter", "finished", "--json", cwd=folder).stdout)
    assert measured["loss"] == pytest.approx(expected.column("eval_loss")[-1], abs=1e-4)
