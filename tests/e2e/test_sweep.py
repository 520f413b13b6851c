"""`peftrun sweep`: trials as lanes over one base, each equal to its single run."""

import itertools
import json
import time
from pathlib import Path
from xml.etree import ElementTree

import families
import pytest
import python_stack as stack
from harness import Float32Job, Run, contents, finish, only_error, peftrun, read_jsonl, start
from preferences import DPO, text_pairs
from test_checkpoints import assert_same_result

SHORT = {"train.batch_size": 4, "data.eval": 4, "train.learning_rate": 1e-2, "train.eval_every": 2}
RATES = {"train.learning_rate": [1e-3, 1e-2, 3e-3]}


def sweep(job, grid, overrides=None, *flags, **options):
    return json.loads(job.call("sweep", {"sweep": grid, **(overrides or {})}, ["--json", *flags], **options).stdout)


def assert_trials_equal_their_single_runs(job, result, count, ranks):
    """Of `count` trials, evenly spread."""
    trials = sorted(result["trials"], key=lambda trial: int(trial["dir"].split("-")[-1]))
    for trial in [trials[i * (len(trials) - 1) // (count - 1)] for i in range(count)]:
        single = job.train(trial["settings"], ranks=ranks)
        assert_same_result(Path(trial["dir"]), single.folder)
        assert trial["eval_loss"] == pytest.approx(single.column("eval_loss")[-1], abs=1e-4)
    return single


def test_trials_that_differ_in_everything_share_each_gather_and_equal_their_single_runs(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, stack.token_rows(16), SHORT)
    grid = {
        "adapter.type": ["lora", "dora"],
        "adapter.rank": [3, 8],
        "adapter.dropout": [0, 0.2],
        "adapter.targets": ["all-linear", ["q_proj", "lm_head"]],
        "train.seed": [42, 7],
        "adapter.alpha": 5,
    }
    result = sweep(job, grid, ranks=2)
    single = assert_trials_equal_their_single_runs(job, result, 4, ranks=2)
    assert Run(job.output / "trial-1", None).column("gathered_bytes")[1:] == single.column("gathered_bytes")[1:]

    lists = [values if isinstance(values, list) else [values] for values in grid.values()]
    expected = [dict(zip(grid, values, strict=True)) for values in itertools.product(*lists)]
    by_folder = {trial["dir"]: trial["settings"] for trial in result["trials"]}
    assert [by_folder[str(job.output / f"trial-{i + 1}")] for i in range(32)] == expected
    losses = [trial["eval_loss"] for trial in result["trials"]]
    assert losses == sorted(set(losses))
    # A trial is an ordinary run.
    assert "already finished" in job.call("train", {**expected[0], "output.dir": job.output / "trial-1"}).stdout


@pytest.mark.parametrize("kind", ["dpo", "experts", "init"])
def test_other_lanes_and_lengths(tiny_model, tmp_path, kind):
    if kind == "dpo":
        job = Float32Job(tmp_path, tiny_model, text_pairs(16), {**SHORT, **DPO, "train.best_metric": "reward_accuracy"})
        grid = {"dpo.beta": [0.1, 0.5], "train.epochs": [1, 2]}
    elif kind == "init":
        job = Float32Job(tmp_path, tiny_model, stack.token_rows(16), {**SHORT, "adapter.rank": 4})
        grid = {"adapter.init": ["pissa", "default", "eva"], "train.neftune_alpha": [0, 5]}
    else:
        model = families.make_model(tmp_path / "model", "qwen3_moe", num_hidden_layers=2)
        job = Float32Job(tmp_path, model, stack.token_rows(16), {**SHORT, "train.router_aux_loss": 0.1})
        grid = {"train.max_steps": [3, 2], "adapter.type": ["lora", "ssf"], "train.loraplus_ratio": 1}
    assert_trials_equal_their_single_runs(job, sweep(job, grid), 2, ranks=1)


def test_a_trial_that_diverges_does_not_end_the_others(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, stack.token_rows(16), {**SHORT, "train.warmup": 0})
    grid = {"train.learning_rate": [1e30, 1e-2]}
    result = job.call("sweep", {"sweep": grid, "output.merged": True}, ranks=2)
    header, best, worst = (line.split() for line in result.stdout.splitlines()[:3])
    assert header == ["trial", "eval_loss", "step", "train.learning_rate"]
    assert (best[0], worst[:2]) == ("trial-2", ["trial-1", "diverged"])
    assert "trial-1: " in result.stderr
    assert not (job.output / "trial-1/adapter_model.safetensors").exists()
    assert (job.output / "trial-2/merged/config.json").exists()
    assert_same_result(job.output / "trial-2", job.train(ranks=2).folder)
    legend = "".join(ElementTree.parse(job.output / "sweep.svg").getroot().itertext())
    assert "trial-2: learning_rate 0.01" in legend

    again = job.call("sweep", {"sweep": grid})
    assert "loaded" not in again.stderr
    assert again.stdout.splitlines()[:3] == result.stdout.splitlines()[:3]
    failed = job.call("sweep", {"sweep.train.learning_rate": [1e30], "output.dir": tmp_path / "all"}, code=1)
    assert "every trial has diverged" in only_error(failed)


def test_waves_follow_the_plan_and_a_stopped_or_killed_sweep_resumes(tiny_model, tmp_path):
    settings = {"train.epochs": 2, "output.save_every": 2, "adapter.rank": 128, "train.gradient_checkpointing": True}
    job = Float32Job(tmp_path, tiny_model, stack.token_rows(16), {**SHORT, **settings})
    unbroken = sweep(job, RATES, {"output.dir": tmp_path / "unbroken"})

    def plan(rates, env=None):
        return json.loads(job.call("plan", {"sweep.train.learning_rate": rates}, ["--json"], env=env).stdout)

    rates = RATES["train.learning_rate"]
    two, three = plan(rates[:2]), plan(rates)
    assert three["sweep"] == {"trials": 3, "at_once": 3, "waves": 1}
    assert three["parts"]["adapter"] == pytest.approx(1.5 * two["parts"]["adapter"])
    assert three["parts"]["base"] == two["parts"]["base"]
    small = {"PEFTRUN_MEMORY": f"{(two['bytes_per_rank'] + three['bytes_per_rank']) / 2 / 0.85 / 2**20:.3f}MiB"}
    assert plan(rates, small)["sweep"] == {"trials": 3, "at_once": 2, "waves": 2}

    process = start(["peftrun", *job.arguments("sweep", {"sweep": RATES})], {**small, "PEFTRUN_FAULT": "0:hang:step 4"})
    while not (job.output / "trial-2/checkpoints/step-2").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    finish(process)
    # --overwrite costs an unfinished sweep nothing.
    stopped = sweep(job, RATES, None, "--overwrite", "--stop-after", 4 + 3, env=small, code=75)
    assert [trial["status"] for trial in stopped["trials"]] == ["finished", "finished", "unfinished"]
    first = contents(job.output / "trial-1")
    resumed = sweep(job, RATES, None, "--overwrite")
    assert contents(job.output / "trial-1") == first
    for trial, expected in zip(resumed["trials"], unbroken["trials"], strict=True):
        assert_same_result(Path(trial["dir"]), Path(expected["dir"]))

    # A restart that was stopped goes on to the later waves.
    sweep(job, RATES, None, "--overwrite", "--stop-after", 1, env=small, code=75)
    last = contents(job.output / "trial-3")
    sweep(job, RATES)
    assert contents(job.output / "trial-3")["metrics.jsonl"] != last["metrics.jsonl"]

    other = {"train.learning_rate": [1e-3, 5e-3]}
    assert "trial-2: it holds another run" in only_error(job.call("sweep", {"sweep": other}, code=2))
    assert len(sweep(job, other, {"train.epochs": 1}, "--overwrite")["trials"]) == 2
    assert len(Run(job.output / "trial-1", None).losses) == 3


def test_a_sweep_picks_by_a_scorer_at_each_trials_best_step(tiny_model, tmp_path):
    rows = [{"prompt": f"{i}:", "completion": "ok"} for i in range(24)]
    settings = {"eval.scorers": "exact_match", "eval.max_tokens": 4, "train.best_metric": "eval_exact_match"}
    job = Float32Job(tmp_path, tiny_model, rows, {**SHORT, **settings, "train.epochs": 4, "output.final": "best"})
    best, worst = sweep(job, {"train.learning_rate": [0, 2e-2]})["trials"]
    assert (best["settings"], best["eval_exact_match"], worst["eval_exact_match"]) == (
        {"train.learning_rate": 2e-2},
        1,
        0,
    )
    lines = read_jsonl(Path(best["dir"]) / "metrics.jsonl")
    tied = [line for line in lines if line.get("eval_exact_match") == 1]
    assert len(tied) > 1
    assert best["step"] == min(tied, key=lambda line: line["eval_loss"])["step"]
    assert sweep(job, {"train.learning_rate": [0, 2e-2]})["trials"] == [best, worst]
    other_rule = job.call("sweep", {"sweep.train.learning_rate": [0, 2e-2], "eval.max_tokens": 5}, code=2)
    assert "eval.max_tokens: 4 there, 5 here" in only_error(other_rule)
    assert "give one of its trials" in only_error(peftrun("generate", job.output, "--prompt", "a", code=2))


def test_neither_a_fault_nor_another_length_passes_for_a_result(tiny_model, tmp_path):
    rows = [{"prompt": f"{i}:", "completion": "1"} for i in range(8)]
    job = Float32Job(tmp_path, tiny_model, rows, {**SHORT, "eval.scorers": "number", "eval.max_tokens": 2})
    failed = job.call("sweep", {"sweep.train.max_steps": [2]}, env={"PEFTRUN_FAULT": "0:memory:generate"}, code=1)
    assert "diverged" not in failed.stderr
    assert sweep(job, {"train.max_steps": [2]})["trials"][0]["step"] == 2
    assert "holds another run" in only_error(job.call("sweep", {"sweep.train.max_steps": [3]}, code=2))
    assert json.loads(job.call("plan", {"sweep.train.max_steps": [7, 9]}, ["--json"]).stdout)["steps"] == 7


def test_a_bad_sweep_is_refused_and_writes_nothing(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, stack.token_rows(16), SHORT)
    for overrides, message in [
        ({}, "no sweep section"),
        ({"sweep": RATES, "data.eval": None}, "ranks its trials on held-out data"),
        ({"sweep": RATES, "train.learning_rate": 1}, "the sweep gives it other values"),
        ({"sweep.train.lr": [1]}, "did you mean train.learning_rate"),
        ({"sweep.model.quantization": ["nf4", "int8"]}, "model.quantization cannot differ"),
        ({"sweep.adapter.rank": [-1, 0], "eval.scorers": ["a", "b"]}, "has 4 errors"),
        ({"sweep.adapter.rank": [8, 8.0]}, "twice"),
        ({"sweep.adapter.rank": []}, "has no values"),
        ({"sweep.adapter.rank": list(range(1, 300))}, "the limit is 256"),
        ({"sweep.dpo.beta": [0.1, 0.2]}, "has no effect"),
        ({"sweep.adapter.targets": [["q_proj"], ["nothing"]]}, "nothing"),
    ]:
        assert message in only_error(job.call("sweep", overrides, code=2))
        assert not job.output.exists()


def test_the_section_reads_back_from_show_config(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, [], SHORT)
    job.config.write_text(job.config.read_text() + "sweep:\n  train: {seed: [1, 2]}\n  adapter.rank: [4, 8]\n")
    shown = job.call("show-config", {"sweep.adapter.rank": [2], "eval.scorers": [{"regex": "a: b"}, "json"]}).stdout
    assert shown.endswith("sweep: {train.seed: [1, 2], adapter.rank: [2]}\n")
    job.config.write_text(shown)
    assert job.call("show-config").stdout == shown
