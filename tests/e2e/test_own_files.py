"""peftrun removes only what a record says that it wrote, and exits 0 only with a good result."""

import fcntl
import json
import os
import shutil
import signal
import stat

import pytest
import python_stack as stack
from harness import (
    ROOT,
    Job,
    contents,
    edit_json,
    edit_tensors,
    finish,
    only_error,
    peftrun,
    read_jsonl,
    start,
)

WEIGHTS = "adapter_model.safetensors"


def test_resuming_leaves_the_users_merge_notes_and_events(job):
    job.call("train", flags=["--stop-after", 1], code=75)
    peftrun("merge", job.output / "checkpoints" / "step-1", "--output", job.output / "merged")
    merged = contents(job.output / "merged")
    (job.output / "README.md").write_text("mine")
    (events,) = (job.output / "runs").iterdir()
    copy = shutil.copy(events, events.with_name("events.out.tfevents.1.peftrun"))

    assert "holds merged" in only_error(job.call("train", {"output.merged": True}, code=2))
    job.call("train")
    assert (job.output / "README.md").read_text() == "mine"
    assert copy.exists() and not events.exists()
    job.call("train", flags=["--overwrite"])
    assert contents(job.output / "merged") == merged
    assert contents(job.output / "replaced") == {"README.md": b"mine"}


def test_a_finished_run_that_is_made_longer_keeps_its_adapter_and_an_edited_card(job):
    merging = {"output.merged": True}
    job.call("train", merging)
    (job.output / "README.md").write_text("mine")
    first, first_merge = contents(job.output), contents(job.output / "merged")
    job.call("train", {**merging, "train.epochs": 2})
    assert contents(job.output / "finished-at-step-2") == first
    assert contents(job.output)["README.md"] == b"mine"
    assert contents(job.output)[WEIGHTS] != first[WEIGHTS]
    assert contents(job.output / "merged").keys() == first_merge.keys()
    assert contents(job.output / "merged") != first_merge
    assert not list(job.output.rglob("replaced"))

    edit_json(job.output / "tokenizer_config.json", padding_side="left")
    assert "holds tokenizer_config.json" in only_error(job.call("train", {"train.epochs": 3}, code=2))


def test_a_longer_run_keeps_the_earlier_result_whole_and_its_merge(job, tmp_path):
    job.call("train", {"output.merged": True})
    first, first_merge = contents(job.output), contents(job.output / "merged")
    for name in [WEIGHTS, "adapter_config.json"]:
        (job.output / name).unlink()
    job.call("train", {"train.epochs": 2})
    assert contents(job.output / "finished-at-step-2") == first
    assert contents(job.output / "finished-at-step-2" / "merged") == first_merge

    job.call("train", {"train.epochs": 2, "output.merged": True})
    moved = (job.output / "merged").rename(tmp_path / "moved")
    (job.output / "merged").symlink_to(moved)
    second_merge = contents(moved)
    job.call("train", flags=["--overwrite"])
    assert contents(moved) == second_merge


def test_files_that_a_loader_would_take_for_the_results_make_way(job, tmp_path):
    strays = ["special_tokens_map.json", "generation_config.json", "model.safetensors", "additional_chat_templates"]
    merged = tmp_path / "merged"
    for folder in [job.output, merged]:
        (folder / strays[-1]).mkdir(parents=True)
        for name in [*strays[:-1], f"{strays[-1]}/tool_use.jinja", "notes.txt"]:
            (folder / name).write_text("{}")
    message = only_error(job.call("train", code=2))
    assert all(name in message for name in strays) and "notes.txt" not in message
    job.call("train", flags=["--overwrite"])
    peftrun("merge", job.output, "--output", merged, "--overwrite")
    for folder in [job.output, merged]:
        assert sorted(os.listdir(folder / "replaced")) == sorted(strays)


def test_a_run_does_not_replace_a_base_that_it_reads_through_links(job, tmp_path):
    job.call("train", {"output.merged": True})
    links = tmp_path / "links"
    links.mkdir()
    for file in (job.output / "merged").iterdir():
        (links / file.name).symlink_to(file)
    assert "would replace" in only_error(job.call("train", {"model.path": links}, ["--overwrite"], code=2))


def test_a_record_without_checksums_gives_no_right_to_remove(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "kept")
    before = contents(folder / "finished")
    assert "already finished" in peftrun("train", "job.yaml", "output.dir=finished", cwd=folder).stdout
    (folder / "finished" / "notes.txt").write_text("mine")
    edit_json(folder / "finished" / "peftrun.json", files=[WEIGHTS, "notes.txt", "metrics.jsonl"])
    peftrun("train", "job.yaml", "output.dir=finished", "--overwrite", cwd=folder)
    replaced = contents(folder / "finished" / "replaced")
    assert (replaced["notes.txt"], replaced[WEIGHTS]) == (b"mine", before[WEIGHTS])


@pytest.mark.parametrize("record", ["", "{}"])
def test_an_empty_record_proves_nothing(job, record):
    job.output.mkdir()
    (job.output / "peftrun.json").write_text(record)
    (job.output / WEIGHTS).write_text("mine")
    assert "peftrun.json" in only_error(job.call("train", flags=["--overwrite"], code=2))
    assert contents(job.output) == {"peftrun.json": record.encode(), WEIGHTS: b"mine"}


def test_a_finished_run_with_a_damaged_result_says_so_and_can_save_it_again(job):
    merging = {"output.merged": True}
    job.call("train", merging)
    whole, merged = contents(job.output), contents(job.output / "merged")
    for name, damaged in [
        (WEIGHTS, whole[WEIGHTS][:-9]),
        (WEIGHTS, whole[WEIGHTS][:-1] + b"?"),
        ("tokenizer.json", b"{"),
        ("tokenizer_config.json", b""),
    ]:
        (job.output / name).write_bytes(damaged)
        assert f"Move {job.output / name}" in only_error(job.call("train", merging, code=2))
        (job.output / name).write_bytes(whole[name])
    (job.output / WEIGHTS).unlink()
    assert "step-2" in job.call("train", merging).stderr
    assert contents(job.output)[WEIGHTS] == whole[WEIGHTS]

    for pattern in ["*.safetensors", "config.json"]:
        os.truncate(next((job.output / "merged").glob(pattern)), 100)
        job.call("train", merging)
        assert contents(job.output / "merged") == merged

    edit_json(job.output / "adapter_config.json", lora_alpha=1)
    assert "adapter_config.json was edited" in job.call("train").stderr


def test_a_merge_respects_a_lock_and_keeps_the_folder_itself(job, tiny_model, tmp_path):
    job.call("train", {"output.merged": True})
    busy = tmp_path / "busy"
    busy.mkdir()
    for locked, target in [(busy, busy), (job.output, job.output / "merged")]:
        descriptor = os.open(locked, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        assert "another job" in only_error(peftrun("merge", job.output, "--output", target, "--overwrite", code=2))
        os.close(descriptor)

    output = shutil.copytree(tiny_model, tmp_path / "model")
    output.chmod(0o2750)
    (output / "latest").symlink_to("nowhere")
    (output / "config.json").rename(tmp_path / "linked.json")
    (output / "config.json").symlink_to("../linked.json")
    (tmp_path / "link").symlink_to(output)
    inode = output.stat().st_ino
    for _ in range(2):
        peftrun("merge", job.output, "--output", tmp_path / "link", "--overwrite")
    assert (output.stat().st_ino, stat.S_IMODE(output.stat().st_mode)) == (inode, 0o2750)
    assert (tmp_path / "link").is_symlink() and os.readlink(output / "latest") == "nowhere"
    assert contents(output) == contents(job.output / "merged")
    assert contents(output / "replaced") == contents(tiny_model)


def test_a_checkpoint_that_cannot_be_read_is_not_damaged_and_an_edited_file_outlives_it(job, tmp_path):
    settings = {"train.max_steps": 4, "output.save_every": 1}
    job.call("train", settings, ["--stop-after", 2], code=75)
    checkpoints = job.output / "checkpoints"
    disk = tmp_path / "disk"
    for entry in [checkpoints / "step-2" / "state.safetensors", checkpoints / "step-2", checkpoints]:
        entry.rename(tmp_path / "unmounted")
        entry.symlink_to(disk)
        message = only_error(job.call("train", settings, code=2 if entry == checkpoints else 1))
        assert "cannot be read just now" in message or "is a link to" in message
        entry.unlink()
        (tmp_path / "unmounted").rename(entry)
    assert sorted(os.listdir(checkpoints)) == ["step-1", "step-2"]

    (checkpoints / "step-1" / "chat_template.jinja").write_text("mine")
    edit_json(checkpoints / "step-1" / "adapter_config.json", lora_alpha=1)
    assert "step-2" in job.call("train", settings).stderr
    assert contents(checkpoints / "kept-from-step-1").keys() == {"chat_template.jinja", "adapter_config.json"}


def test_another_spelling_of_a_path_or_of_the_targets_is_the_same_run(job, tiny_model):
    (job.folder / "base").symlink_to(tiny_model)
    first = {"model.path": "base", "tokenizer.path": "base", "data.train": "train.jsonl"}
    first["adapter.targets"] = ".*_proj"
    second = {"model.path": "base/", "tokenizer.path": tiny_model, "data.train": ["./train.jsonl"]}
    job.call("train", first, ["--stop-after", 1], code=75, cwd=job.folder)
    assert "step-1" in job.call("train", second, cwd=job.folder).stderr
    assert "already finished" in job.call("train", {"tokenizer.path": tiny_model}).stdout


@pytest.mark.parametrize("name", ["base", "base/generation_config.json", "base/chat_template.jinja"])
def test_a_link_that_leads_nowhere_is_no_hub_id_and_no_absent_file(job, tiny_model, name):
    if name != "base":
        shutil.copytree(tiny_model, job.folder / "base", ignore=shutil.ignore_patterns("generation_config.json"))
    (job.folder / name).symlink_to("nowhere")
    assert job.refusal({"model.path": "base"}, cwd=job.folder).startswith(f"{name}: it is a link to nowhere")


@pytest.mark.parametrize("held_out", [None, 2])
def test_a_last_update_that_ruins_the_weights_fails_the_run(job, held_out):
    settings = {"train.learning_rate": 1e30, "train.warmup": 0, "train.max_steps": 1, "data.eval": held_out}
    assert "after step 1, the loss" in only_error(job.call("train", settings, ranks=2, code=1))
    assert not list(job.output.rglob(WEIGHTS))


def test_an_adapter_that_changes_under_a_run_is_noticed(job, tiny_model, tmp_path):
    earlier = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "earlier", r=64)
    file = earlier / WEIGHTS
    original = file.read_bytes()
    # Only the middle of a tensor, which a fingerprint of the ends does not cover.
    edit_tensors(file, lambda tensors: max(tensors.values(), key=lambda t: t.numel()).view(-1)[2000:2010].add_(1))
    other = file.read_bytes()
    file.write_bytes(original)
    settings = {"model.base_adapters": [earlier], "train.max_steps": 100}

    def train_during(change):
        process = start(["peftrun", *job.arguments("train", settings)])
        next(line for line in process.stderr if "training for" in line)
        process.send_signal(signal.SIGSTOP)
        change()
        process.send_signal(signal.SIGCONT)
        result = finish(process)
        assert result.returncode == 1
        return only_error(result)

    job.call("train", settings, ["--stop-after", 1], code=75)
    assert "was written over" in train_during(lambda: file.write_bytes(other))
    assert not (job.output / WEIGHTS).exists()
    assert "model.base_adapters" in only_error(job.call("train", settings, code=2))

    file.write_bytes(original)
    assert "was replaced during the run" in train_during(lambda: (file.unlink(), file.write_bytes(other)))
    assert len(read_jsonl(job.output / "metrics.jsonl")) == 100


def test_a_run_whose_rows_an_earlier_release_cut_names_the_ways_on(tiny_model, tmp_path):
    job = Job(tmp_path, tiny_model, [{"text": "a long text " * 4}] * 4, {"data.max_length": 16, "train.batch_size": 2})
    job.call("train", {"data.too_long": "truncate"}, ["--stop-after", 1], code=75)
    # As that release recorded it, when `auto` truncated.
    record = json.loads((job.output / "peftrun.json").read_text())
    record["config"]["data"]["too_long"] = "auto"
    edit_json(job.output / "peftrun.json", config=record["config"], peftrun_version="0.1.0")
    for flags in [[], ["--overwrite"]]:
        message = only_error(job.call("train", flags=flags, code=2))
        assert "other tokens than when peftrun 0.1.0" in message
        assert "data.too_long=truncate" in message and f"adapter.init_from={job.output}/checkpoints/step-1" in message
    assert "step-1" in job.call("train", {"data.too_long": "truncate"}).stderr
