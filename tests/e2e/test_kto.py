"""KTO against TRL, on any ranks, resumed, evaluated and planned."""

import json
import math
import os
import re

import families
import pytest
import python_stack as stack
from harness import DEVICE, Float32Job, Job, Run, read_jsonl, write_jsonl
from preferences import text_pairs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

KTO = {"train.objective": "kto", "train.batch_size": 4, "train.learning_rate": 3e-3, "train.warmup": 0}
PAIRS = text_pairs(13)
# In order, the second step has no bad example, and the last has only one example.
LABELS = [True, False, True, True, True, True, True, True, False, True, False, True, True]
ROWS = [
    {"prompt": pair["prompt"], "completion": pair["chosen" if label else "rejected"], "label": label}
    for pair, label in zip(PAIRS, LABELS, strict=True)
]
TRL_NAMES = {
    "loss": "loss",
    "kl": "kl",
    "reward_chosen": "rewards/chosen",
    "reward_rejected": "rewards/rejected",
    "reward_margin": "rewards/margins",
    "logp_chosen": "logps/chosen",
    "logp_rejected": "logps/rejected",
}
pytestmark = pytest.mark.filterwarnings("ignore:`gradient_checkpointing` is deprecated")
wider = pytest.mark.skipif("PEFTRUN_TEST_ALL_LOSSES" not in os.environ, reason="set PEFTRUN_TEST_ALL_LOSSES=1")


def train_with_trl(model, adapter, folder, rows, **settings):
    """In the rows' order. The first four are also evaluated, at the end."""
    import datasets
    import transformers
    import trl

    usual = {
        "per_device_train_batch_size": 4,
        "num_train_epochs": 2,
        "learning_rate": KTO["train.learning_rate"],
        "lr_scheduler_type": "cosine",
        "logging_steps": 1,
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.Dataset, "shuffle", lambda self, **_: self)
        trainer = trl.KTOTrainer(
            stack.load_adapter(stack.load_base(model), adapter),
            args=trl.KTOConfig(output_dir=folder, **{**usual, **settings}),
            train_dataset=datasets.Dataset.from_list(rows),
            eval_dataset=datasets.Dataset.from_list(rows[:4]),
            processing_class=transformers.AutoTokenizer.from_pretrained(model),
        )
    trainer.train()
    trainer.evaluate()
    return trainer.state.log_history


def assert_is_trls(run, theirs):
    steps = [line for line in theirs if "loss" in line]
    events = EventAccumulator(str(run.folder / "runs")).Reload()
    for ours, name in TRL_NAMES.items():
        assert run.column(ours) == pytest.approx([line.get(name) for line in steps], abs=2e-3), name
        assert run.column(f"eval_{ours}")[-1] == pytest.approx(theirs[-1][f"eval_{name}"], abs=2e-3), name
        tracked = {event.step: event.value for event in events.Scalars(f"train/{name}")}
        assert tracked == pytest.approx({line["step"]: line[name] for line in steps if name in line}, abs=2e-3), name
    assert run.column("grad_norm") == pytest.approx([line["grad_norm"] for line in steps], rel=1e-3)


def job_like_trls(folder, model, adapter, rows, settings):
    held_out = write_jsonl(folder / "held_out.jsonl", rows[:4])
    usual = {"adapter.init_from": adapter, "train.epochs": 2, "data.shuffle": False, "data.eval": held_out}
    return Float32Job(folder, model, rows, {**KTO, **usual, "train.micro_batch_tokens": 24, **settings})


@pytest.mark.parametrize(("loss", "rank_counts"), [("kto", [1, 2, 3]), ("apo_zero_unpaired", [1])])
def test_the_curve_is_trls(tiny_model, tmp_path, loss, rank_counts):
    adapter = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "sft", use_dora=loss == "kto")
    numbers = {"beta": 0.2, "desirable_weight": 0.7, "undesirable_weight": 1.9}
    # It cuts examples, and mismatched sequences of shorter ones.
    theirs = train_with_trl(tiny_model, adapter, tmp_path / "trl", ROWS, loss_type=loss, max_length=16, **numbers)
    assert loss != "kto" or (theirs[4]["kl"] == 0 and theirs[5]["kl"] > 0.1)  # Both sides of the clamp.
    settings = {f"kto.{name}": value for name, value in {"loss": loss, **numbers}.items()}
    settings |= {"data.max_length": 16, "data.too_long": "truncate"}
    job = job_like_trls(tmp_path, tiny_model, adapter, ROWS, settings)
    for ranks in rank_counts:
        assert_is_trls(job.train(ranks=ranks), theirs)


def turns(*texts, first=0):
    return [{"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(texts, first)]


SHAPES = {
    "text pairs": PAIRS[:4],
    "chats": [
        {**row, "prompt": turns("hi", "yes", row["prompt"]), "completion": turns(row["completion"], first=1)}
        for row in ROWS[:8]
    ],
    "chat pairs without a prompt": [
        {side: turns(pair["prompt"], pair[side]) for side in ["chosen", "rejected"]} for pair in PAIRS[:4]
    ],
}


@wider
@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_of_rows_give_trls_curve(chat_model, tmp_path, shape):
    adapter = stack.make_adapter(stack.load_base(chat_model), tmp_path / "sft")
    settings = {"per_device_train_batch_size": 8, "num_train_epochs": 6, "undesirable_weight": 0.3}
    theirs = train_with_trl(chat_model, adapter, tmp_path / "trl", SHAPES[shape], **settings)
    assert theirs[-1]["eval_kl"] > 0.1
    settings = {"train.batch_size": 8, "train.epochs": 6, "kto.undesirable_weight": 0.3, "data.train_on": "completions"}
    assert_is_trls(job_like_trls(tmp_path, chat_model, adapter, SHAPES[shape], settings).train(ranks=2), theirs)


def test_a_shuffled_run_resumes_exactly_and_eval_and_plan_agree_with_it(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, ROWS, {**KTO, "train.epochs": 3, "data.eval": tmp_path / "train.jsonl"})
    whole = job.train(ranks=2)
    assert "10 good and 3 bad" in whole.result.stderr
    assert "kto.undesirable_weight to between 2.51 and 3.33" in whole.result.stderr
    assert whole.losses[0] == pytest.approx(0.5, abs=1e-6)

    job.call("train", flags=["--stop-after", 6], ranks=2, code=75)
    resumed = Run(job.output, job.call("train", ranks=2))
    assert [resumed.column(name) for name in TRL_NAMES] == [whole.column(name) for name in TRL_NAMES]
    weights = [(run.folder / "adapter_model.safetensors").read_bytes() for run in [resumed, whole]]
    assert weights[0] == weights[1]

    last = read_jsonl(whole.folder / "metrics.jsonl")[-1]
    assert last["eval_kl"] > 0.1 and last["eval_reward_margin"] > 0.05
    measured = job.evaluate(adapter=whole.folder)
    assert [measured[name] for name in TRL_NAMES] == pytest.approx([last[f"eval_{n}"] for n in TRL_NAMES], abs=1e-3)

    planned = json.loads(job.call("plan", flags=["--ranks", 2, "--json"]).stdout)
    assert planned["per_step"]["gathered_bytes"] == pytest.approx(whole.column("gathered_bytes")[0], rel=0.02)


def test_one_class_trains_with_a_warning_and_what_cannot_learn_is_refused(tiny_model, tmp_path):
    job = Job(tmp_path, tiny_model, [row for row in ROWS if not row["label"]], KTO)
    assert "raise it to 2 or more" in job.refusal({"train.batch_size": 1})
    assert "every training example is labelled bad" in job.refusal({"kto.undesirable_weight": 0})
    assert "fewer than two examples" in job.refusal({"train.batch_size": None, "train.batch_tokens": 2})
    assert "no held-out example is labelled good" in job.refusal({"data.eval": 1, "train.best_metric": "reward_margin"})
    assert "set train.objective: kto" in job.refusal({"train.objective": "dpo"})
    run = job.train({"train.batch_size": 1, "kto.loss": "apo_zero_unpaired"})
    assert "can only make their answers less likely" in run.result.stderr
    assert run.column("reward_chosen") == [None] * 3
    assert not re.search(r"\bnan\b", run.result.stderr + run.result.stdout + (run.folder / "README.md").read_text())


@wider
def test_trials_of_a_sweep_and_float16_follow_a_plain_run(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, ROWS, {**KTO, "train.epochs": 2, "data.eval": 3})
    losses = ["kto", "apo_zero_unpaired"]
    runs = [job.train({"kto.loss": loss}) for loss in losses]
    assert runs[0].losses != pytest.approx(runs[1].losses, abs=1e-3)
    swept = job.call("sweep", {"sweep.kto.loss": losses}, ranks=2)
    for trial, run in enumerate(runs, 1):
        assert Run(job.output / f"trial-{trial}", swept).losses == pytest.approx(run.losses, abs=1e-4)
    half = job.train({"model.dtype": "float16", "adapter.dropout": 0.5})
    assert not any(half.column("skipped"))
    assert half.losses == pytest.approx(runs[0].losses, abs=4e-3)


@wider
@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_no_mismatched_sequence_passes_the_models_positions(tmp_path, family):
    model = families.make_model(tmp_path / "model", family)
    config = json.loads((model / "config.json").read_text())
    length = config.get("n_positions") or config["max_position_embeddings"]
    long = "a" * (length - 4)
    rows = [{"prompt": long, "completion": "e", "label": True}, {"prompt": "b", "completion": long, "label": False}]
    settings = {**KTO, "train.epochs": 3, "data.max_length": "none", "model.quantization": "none"}
    run = Job(tmp_path, model, rows, settings).train(ranks=3)
    assert all(map(math.isfinite, run.column("kl"))) and run.losses[-1] < 0.5


@wider
@pytest.mark.skipif(DEVICE != "cpu", reason="it is about CPU ranks")
def test_the_plan_bounds_the_peak_where_long_prompts_meet_long_answers(tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "max_position_embeddings": 4096}
    model = stack.make_model(tmp_path / "model", config=families.tiny_config("llama", **sizes))
    long = "a" * 1500
    rows = [{"prompt": long, "completion": "e", "label": True}, {"prompt": "b", "completion": long, "label": False}]
    job = Job(tmp_path, model, rows, {**KTO, "data.max_length": 4096, "train.micro_batch_tokens": 512})
    planned = json.loads(job.call("plan", flags=["--json"]).stdout)["bytes_per_rank"]
    assert float(re.search(r"held at most ([\d.]+) MiB", job.train().result.stdout)[1]) * 2**20 <= planned
