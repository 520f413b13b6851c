"""DPO's losses, ORPO and SimPO against TRL's trainers."""

import os

import pytest
import python_stack as stack
import torch
from harness import Float32Job, read_jsonl
from preferences import DPO, answer_log_probabilities, text_pairs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = pytest.mark.filterwarnings(
    "ignore:`gradient_checkpointing` is deprecated", "ignore:You are importing from 'trl.experimental'"
)

# With BOS, which TRL's ORPO and CPO add even where the tokenizer does not.
PAIRS = [{**pair, "prompt": "<s>" + pair["prompt"]} for pair in text_pairs(10)]
TAGS = ["loss", "rewards/chosen", "rewards/rejected", "rewards/accuracies", "rewards/margins"]
TAGS += ["logps/chosen", "logps/rejected"]
OWN_TAGS = {"dpo": [], "orpo": ["nll_loss", "log_odds_ratio", "log_odds_chosen"], "simpo": ["nll_loss"]}
TRL_NAMES = {
    "loss": "loss_type",
    "f_divergence": "f_divergence_type",
    "f_alpha": "f_alpha_divergence_coef",
    "gamma": "simpo_gamma",
    "sft_weight": "cpo_alpha",
}
SMOOTHED = ["exo_pair", "robust", "aot", "aot_unpaired", "udpo"]
LOSSES = ["sigmoid", "hinge", "nca_pair", "bco_pair", "apo_zero", "apo_down", "discopop", "sft", "sigmoid_norm"]
LOSSES += [*SMOOTHED, "ipo", "sppo_hard"]

# The objective, its settings, whether the adapter is a DoRA, and the numbers of ranks.
CASES = {
    "dpo": ("dpo", {}, True, [1, 2, 3]),
    "ipo": ("dpo", {"loss": "ipo"}, False, [2]),
    "every loss": (
        "dpo",
        {"loss": LOSSES, "loss_weights": [0.2] * 14 + [0.01] * 2, "label_smoothing": 0.1, "ld_alpha": 0.5},
        False,
        [3],
    ),
    "orpo": ("orpo", {}, True, [1, 3]),
    "simpo": ("simpo", {"sft_weight": 0.5}, False, [2]),
}
if os.environ.get("PEFTRUN_TEST_ALL_LOSSES"):
    for name in LOSSES:
        CASES[name] = ("dpo", {"loss": name, "label_smoothing": 0.1 * (name in SMOOTHED)}, False, [2])
    for name in ["forward_kl", "js_divergence", "alpha_divergence"]:
        CASES[name] = ("dpo", {"loss": ["sigmoid", "sigmoid_norm"], "f_divergence": name}, False, [1])
    CASES["orpo with a heavy ratio"] = ("orpo", {"beta": 2.0}, False, [2])
    CASES["plain simpo"] = ("simpo", {}, True, [1, 3])
    CASES["alphapo"] = ("simpo", {"alpha": -0.25, "label_smoothing": 0.1, "beta": 10.0, "gamma": 1.0}, False, [1])


def train_with_trl(model, adapter, folder, objective, settings):
    import datasets
    import trl
    from trl.experimental import cpo, orpo

    padded = {"remove_unused_columns": False}
    trainer_type, config_type, fixed = {
        "dpo": (trl.DPOTrainer, trl.DPOConfig, {}),
        "orpo": (orpo.ORPOTrainer, orpo.ORPOConfig, padded),
        "simpo": (cpo.CPOTrainer, cpo.CPOConfig, {**padded, "loss_type": "simpo", "beta": 2.0, "cpo_alpha": 0.0}),
    }[objective]
    config = config_type(
        output_dir=folder,
        per_device_train_batch_size=4,
        train_sampling_strategy="sequential",
        num_train_epochs=2,
        learning_rate=DPO["train.learning_rate"],
        lr_scheduler_type="cosine",
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **fixed | {TRL_NAMES.get(name, name): value for name, value in settings.items()},
    )
    trainer = trainer_type(
        stack.load_adapter(stack.load_base(model), adapter),
        args=config,
        train_dataset=datasets.Dataset.from_list(PAIRS),
        processing_class=stack.byte_tokenizer(),
    )
    trainer.train()
    return [line for line in trainer.state.log_history if "loss" in line]


@pytest.mark.parametrize("case", CASES)
def test_the_tracked_curves_are_trls(tiny_model, tmp_path, case):
    objective, settings, use_dora, rank_counts = CASES[case]
    adapter = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "sft", use_dora=use_dora)
    theirs = train_with_trl(tiny_model, adapter, tmp_path / "trl", objective, settings)
    assert abs(theirs[3]["loss"] - theirs[0]["loss"]) > 0.01  # These are the same pairs, an epoch apart.
    ours = {f"{objective}.{name}": value for name, value in settings.items()}
    ours |= {"train.objective": objective, "adapter.init_from": adapter, "train.epochs": 2, "data.shuffle": False}
    job = Float32Job(tmp_path, tiny_model, PAIRS, {**DPO, **ours, "train.micro_batch_tokens": 44})
    for ranks in rank_counts:
        run = job.train(ranks=ranks)
        events = EventAccumulator(str(run.folder / "runs")).Reload()
        for tag in TAGS + OWN_TAGS[objective]:
            values = [event.value for event in events.Scalars(f"train/{tag}")]
            assert values == pytest.approx([line[tag] for line in theirs], abs=2e-3), tag
        assert run.column("grad_norm") == pytest.approx([line["grad_norm"] for line in theirs], rel=1e-3)


def test_orpo_can_leave_the_prompt_out_of_its_sft_loss(tiny_model, tmp_path):
    pairs = text_pairs(4)
    job = Float32Job(tmp_path, tiny_model, pairs, {**DPO, "train.objective": "orpo"})
    lengths = torch.tensor([[len(pair[side]) + 1 for side in ["chosen", "rejected"]] for pair in pairs])
    means = answer_log_probabilities(stack.load_base(tiny_model), pairs).detach() / lengths
    odds = means.exp().logit()
    expected = -means[:, 0] - 0.1 * torch.nn.functional.logsigmoid(odds[:, 0] - odds[:, 1])
    answers, whole = job.train({"orpo.sft_on": "answer"}), job.train()
    assert answers.losses == pytest.approx([expected.mean().item()], abs=1e-4)
    assert answers.column("target_tokens") == [lengths.sum()]
    assert whole.column("target_tokens") == [lengths.sum() + sum(len(pair["prompt"]) - 1 for pair in pairs)]
    assert "also learns the rest of the chosen side" in job.call("preview").stderr


@pytest.mark.parametrize("settings", [{"train.objective": "orpo"}, {"train.objective": "simpo"}, {"dpo.loss": "aot"}])
def test_float16_and_eval_follow_a_run_whose_last_step_leaves_a_rank_without_a_pair(tiny_model, tmp_path, settings):
    job = Float32Job(tmp_path, tiny_model, PAIRS[:9], {**DPO, **settings, "data.eval": tmp_path / "train.jsonl"})
    run, half = job.train(ranks=2), job.train({"model.dtype": "float16"})
    assert not any(half.column("skipped"))
    assert half.losses == pytest.approx(run.losses, abs=1e-2)
    assert half.column("grad_norm") == pytest.approx(run.column("grad_norm"), rel=2e-2)
    before, after = (line for line in read_jsonl(run.folder / "metrics.jsonl") if "eval_loss" in line)
    assert after["eval_loss"] < before["eval_loss"]
    assert job.evaluate(adapter=run.folder)["loss"] == pytest.approx(after["eval_loss"], abs=1e-4)
