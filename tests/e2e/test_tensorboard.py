"""The event files, as TensorBoard's own reader sees them."""

import shutil

import pytest
from harness import Job, only_error, read_jsonl
from preferences import DPO, text_pairs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TAGS = {"train/loss": "loss", "train/grad_norm": "grad_norm", "train/learning_rate": "learning_rate"}
DPO_TAGS = {
    "rewards/chosen": "reward_chosen",
    "rewards/rejected": "reward_rejected",
    "rewards/accuracies": "reward_accuracy",
    "logps/chosen": "logp_chosen",
    "logps/rejected": "logp_rejected",
}


def assert_events_are_the_metrics(folder, tags):
    # Without purging, so that a step that stands twice shows.
    reader = EventAccumulator(str(folder / "runs"), purge_orphaned_data=False).Reload()
    lines = read_jsonl(folder / "metrics.jsonl")
    for tag, field in tags.items():
        events = reader.Scalars(tag)
        assert [event.step for event in events] == [line["step"] for line in lines if field in line]
        assert [event.value for event in events] == pytest.approx([line[field] for line in lines if field in line])
        assert [event.wall_time for event in events] == sorted(event.wall_time for event in events)
    return reader


def test_each_step_stands_once_after_a_resume_and_overwrite_removes_only_our_events(job):
    settings = {"train.max_steps": 6, "data.eval": 2, "train.eval_every": 2, "output.save_every": 2}
    tags = {**TAGS, "eval/loss": "eval_loss"}
    job.call("train", settings, ["--stop-after", 3], code=75)
    assert_events_are_the_metrics(job.output, tags)

    shutil.rmtree(job.output / "checkpoints" / "step-3")  # As if it was killed after that step.
    job.call("train", settings, ranks=2)
    reader = assert_events_are_the_metrics(job.output, tags)
    tokens = sum(line.get("tokens", 0) for line in read_jsonl(job.output / "metrics.jsonl"))
    assert [reader.Scalars(tag)[-1].value for tag in ["train/epoch", "train/num_tokens"]] == [3, tokens]

    foreign = job.output / "runs" / "events.out.tfevents.1.host.7.0"
    foreign.touch()
    job.call("train", {"train.max_steps": 1}, ["--overwrite"])
    assert "eval/loss" not in assert_events_are_the_metrics(job.output, TAGS).Tags()["scalars"]
    assert foreign.exists() and len(list(foreign.parent.iterdir())) == 2


def test_dpo_has_trls_tags(tiny_model, tmp_path):
    job = Job(tmp_path, tiny_model, text_pairs(10), {**DPO, "data.eval": 2})
    job.call("train", flags=["--stop-after", 1], code=75)
    job.call("train")
    tags = {f"train/{tag}": field for tag, field in DPO_TAGS.items()}
    assert_events_are_the_metrics(job.output, tags | {f"eval/{tag}": f"eval_{name}" for tag, name in DPO_TAGS.items()})


def test_a_file_in_the_events_place_is_refused_before_anything_is_written(job):
    job.output.mkdir()
    (job.output / "runs").write_text("mine")
    assert "not a folder" in only_error(job.call("train", code=2))
    assert [path.name for path in job.output.iterdir()] == ["runs"]
