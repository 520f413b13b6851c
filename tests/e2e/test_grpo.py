"""GRPO against TRL on the same answers, the sampler against transformers, and runs that fail and resume."""

import json
import os
import re
import shutil

import families
import pytest
import python_stack as stack
import torch
from harness import contents, edit_json, only_error, read_jsonl
from rollouts import REWARD, STOP_TOKENS, GrpoJob, answer_logits, low_tokens, prompt_rows, stop_often, train_with_trl

ROWS = prompt_rows(9)
TRL_NAMES = {
    "loss": "loss",
    "reward": "reward",
    "reward_std": "reward_std",
    "reward/low_tokens": "rewards/low_tokens/mean",
    "reward_std/low_tokens": "rewards/low_tokens/std",
    "answer_tokens": "completions/mean_length",
    "longest_answer": "completions/max_length",
    "cut_off_share": "completions/clipped_ratio",
    "kl": "kl",
}
TRL_KEYS = {
    "loss": "loss_type",
    "iterations": "num_iterations",
    "mask_cut_off": "mask_truncated_completions",
    "importance_sampling": "importance_sampling_level",
    "kl_correction": "use_bias_correction_kl",
}
VARIANTS = {
    "the defaults": {},
    "clipped, with a KL term": {
        "iterations": 2,
        "beta": 0.5,
        "temperature": 0.7,
        "epsilon": 0.1,
        "epsilon_high": 0.15,
        "delta": 1.3,
        "mask_cut_off": True,
    },
}
if os.environ.get("PEFTRUN_TEST_ALL_LOSSES"):
    VARIANTS |= {
        "grpo": {"loss": "grpo", "iterations": 2, "beta": 0.3, "kl_correction": False},
        "gspo": {"loss": "grpo", "iterations": 3, "importance_sampling": "sequence", "epsilon": 0.02},
        "bnpo": {"loss": "bnpo", "iterations": 2, "scale_rewards": "batch"},
        "dr_grpo": {"loss": "dr_grpo", "iterations": 2, "scale_rewards": "none", "mask_cut_off": True},
        "cispo": {"loss": "cispo", "iterations": 2, "epsilon_high": 1.1},
        "sapo": {"loss": "sapo", "iterations": 2, "beta": 0.1},
        "luspo": {"loss": "luspo", "iterations": 2, "importance_sampling": "sequence"},
        "vespo": {"loss": "vespo", "iterations": 2},
        "gdpo": {"normalize_each_reward": True},
    }


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    return stop_often(shutil.copytree(tiny_model, tmp_path_factory.mktemp("grpo") / "model"))


def has_a_capital(completions, **_):
    return [float(re.search("[A-Z]", text) is not None) for text in completions]


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing` is deprecated")
@pytest.mark.parametrize("name", VARIANTS)
def test_on_the_same_answers_the_curve_is_trls_on_any_ranks(model, tmp_path, name):
    variant = VARIANTS[name]
    adapter = stack.make_adapter(stack.load_base(model), tmp_path / "sft", use_dora="beta" in variant)
    settings = {f"grpo.{key}": value for key, value in variant.items()}
    job = GrpoJob(tmp_path, model, ROWS, {**settings, "adapter.init_from": adapter, "data.shuffle": False})
    arguments = {TRL_KEYS.get(key, key): value for key, value in variant.items()}
    rewards, overrides = [low_tokens], {}
    if variant:
        rewards, arguments["reward_weights"] = [low_tokens, has_a_capital], [1, -0.25]
        overrides = {"grpo.rewards": [job.reward(), {"regex": "[A-Z]", "weight": -0.25}]}
    if arguments.pop("normalize_each_reward", False):
        arguments["multi_objective_aggregation"] = "normalize_then_sum"

    runs = [job.train(overrides)]
    answers = job.take_answers()
    runs.append(job.train({**overrides, "train.micro_batch_tokens": 40}, ranks=2 if variant else 3))
    assert job.take_answers() == answers
    theirs = train_with_trl(model, adapter, ROWS, answers, tmp_path / "trl", rewards, **arguments)
    iterations = variant.get("iterations", 1)
    for run in runs:
        lines = read_jsonl(run.folder / "metrics.jsonl")
        assert len(lines) == len(theirs) == 3 * iterations
        for step, (line, expected) in enumerate(zip(lines, theirs, strict=True)):
            names = {**TRL_NAMES, "clipped_share": "clip_ratio/region_mean"}
            if step % iterations == 0:  # Ours is the sampling policy's.
                names["entropy"] = "entropy"
            for ours in (ours for ours in names if ours in line and names[ours] in expected):
                assert line[ours] == pytest.approx(expected[names[ours]], abs=2e-3), (step, ours)
            assert line["grad_norm"] == pytest.approx(expected["grad_norm"], rel=2e-3)
    assert 0 < max(runs[0].column("cut_off_share")) < 1
    if "epsilon" in variant:
        assert max(runs[0].column("clipped_share")) > 0.05


@pytest.mark.parametrize("family", ["gemma2", "qwen3_5_moe_text", "qwen4_exp_text"])
def test_answers_that_share_a_cache_have_the_distributions_of_a_plain_pass(tmp_path, family):
    """The prompts fill a page and part of the next. One family has a window and caps, and two have recurrent states."""
    folder = stop_often(families.make_model(tmp_path / "model", family))
    settings = {"model.quantization": "none", "grpo.temperature": 1.3, "grpo.top_k": 20, "grpo.top_p": 0.8}
    job = GrpoJob(tmp_path, folder, prompt_rows(3, 60, 70), {**settings, "train.micro_batch_tokens": 1})
    run = job.train()
    base = stack.load_base(folder, "none")
    entropies, places = [], []
    for answer in job.take_answers():
        ids = answer["completion_ids"]
        assert not set(ids[:-1]) & set(STOP_TOKENS)
        assert ids[-1] in STOP_TOKENS or len(ids) == 12
        logits = answer_logits(base, answer) / 1.3
        entropies += torch.distributions.Categorical(logits=logits).entropy().tolist()
        for row, token in zip(logits, ids, strict=True):
            highest, tokens = row.topk(20)
            places.append(tokens.tolist().index(token))
            assert highest.softmax(0)[: places[-1]].sum() < 0.8
    assert run.column("entropy") == pytest.approx([sum(entropies) / len(entropies)], abs=1e-4)
    assert max(places) > 5


def test_a_reward_that_fails_leaves_a_checkpoint_from_which_the_run_goes_on_exactly(model, tmp_path):
    settings = {"grpo.iterations": 2, "grpo.beta": 0.1, "output.save_every": 1, "output.keep": 6, "data.eval": 2}
    job = GrpoJob(tmp_path, model, prompt_rows(8), settings)
    unbroken = job.train(ranks=2)
    job.take_answers()
    failed = job.call("train", {"grpo.rewards": [job.reward("25")]}, code=1, ranks=2)
    assert "the grader is down" in failed.stderr
    assert re.search("scorer 'low_tokens'.*train.jsonl:.*\nA checkpoint was saved", only_error(failed))
    # From between two steps on one batch, too.
    shutil.rmtree(job.output / "checkpoints/step-2")
    assert "step-1" in job.call("train", ranks=2).stderr
    assert contents(job.output)["adapter_model.safetensors"] == contents(unbroken.folder)["adapter_model.safetensors"]

    def lines(folder):
        return [{**line, "seconds": 0, "gathered_bytes": 0} for line in read_jsonl(folder / "metrics.jsonl")]

    assert lines(job.output) == lines(unbroken.folder)
    best, worst = lines(job.output)[1]["samples"]
    assert best["prompt"] == worst["prompt"]
    assert best["scores"]["low_tokens"] > worst["scores"]["low_tokens"]
    assert job.evaluate(adapter=job.output)["reward"] == pytest.approx(unbroken.column("eval_reward")[-1])


def test_groups_of_equal_rewards_change_nothing_and_are_warned_of(model, tmp_path):
    rewards = [{"regex": "^", "weight": 0.1}]
    run = GrpoJob(tmp_path, model, ROWS, {"grpo.rewards": rewards, "grpo.generations": 3, "train.epochs": 2}).train()
    assert run.losses == run.column("grad_norm") == [0] * 6
    assert run.column("equal_share") == [1] * 6
    assert "the rewards have taught nothing for 5 batches" in run.result.stderr


def test_a_sweep_ranks_its_trials_by_the_held_out_reward_which_rises(model, tmp_path):
    settings = {"data.eval": 3, "train.epochs": 15, "grpo.rewards": [{"regex": "[a-d]"}], "grpo.generations": 8}
    job = GrpoJob(tmp_path, model, ROWS, settings)
    report = json.loads(job.call("sweep", {"sweep.train.learning_rate": [0, 1e-2]}, ["--json"]).stdout)
    best, idle = report["trials"]
    assert report["metric"] == "eval_reward"
    assert best["eval_reward"] > idle["eval_reward"] + 0.3
    alone = job.train({"train.learning_rate": 1e-2})
    assert alone.column("eval_reward") == pytest.approx([idle["eval_reward"], best["eval_reward"]])


def test_what_grpo_cannot_honour_is_refused_before_the_weights_load(model, tmp_path):
    job = GrpoJob(tmp_path, model, ROWS)
    wrong = {"grpo.rewards": [], "data.too_long": "truncate", "train.neftune_alpha": 5, "train.best_metric": "loss"}
    message = job.refusal(wrong)
    assert all(key in message for key in wrong)
    assert "train.jsonl:1: the scorer number needs the row's right answer" in job.refusal({"grpo.rewards": ["number"]})

    (tmp_path / "train.jsonl").write_text(
        '{"question": "Which is red?", "choices": ["a rose", "the sea"], "answer": "a"}'
    )
    assert "field 'choices' would be lost" in job.refusal()


def test_more_memory_never_slows_the_sampling(model, tmp_path):
    large = shutil.copytree(model, tmp_path / "large")
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "head_dim": 128}
    edit_json(
        large / "config.json", **sizes, num_attention_heads=32, num_key_value_heads=8, max_position_embeddings=8192
    )
    job = GrpoJob(tmp_path, large, prompt_rows(16), {"train.batch_size": 16, "grpo.max_tokens": 512})
    for size in (12, 20, 22, 24, 26):
        flags = ["--json", "--ranks", 8, "--memory", f"{size}GiB", "--host-memory", "500GiB"]
        plan = json.loads(job.call("plan", {"distributed.device": "cuda"}, flags).stdout)["settings"]
        assert (plan["keeps_gathered_base"], plan["answers_at_once"]) == (True, 8)


def test_a_signal_ends_a_sampled_evaluation_with_a_checkpoint(model, tmp_path):
    job = GrpoJob(tmp_path, model, prompt_rows(40), {"data.eval": 30})
    once = "    if os.path.getsize(log.name) == len(line):\n        os.kill(os.getppid(), signal.SIGTERM)\n"
    job.program.write_text("import os, signal" + REWARD + once)
    job.call("train", code=75)
    assert len(read_jsonl(job.log)) < 30
