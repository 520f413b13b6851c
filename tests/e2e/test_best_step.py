"""Early stopping, and shipping the best step instead of the last."""

import json
import shutil
import sys

import pytest
from harness import Float32Job, Run, contents, peftrun

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def overfitting(tiny_model, tmp_path):
    """Its held-out loss falls for a few steps, as it learns the digits, and rises as it learns the rows."""
    rows = [{"prompt": f"{i}:", "completion": str(7**i)[-6:]} for i in range(10, 26)]
    settings = {"data.eval": 8, "train.batch_size": 8, "train.max_steps": 24, "train.eval_every": 2}
    schedule = {"train.learning_rate": 1e-2, "train.warmup": 0, "train.schedule": "constant"}
    return Float32Job(tmp_path, tiny_model, rows, {**settings, **schedule})


def best_of(run):
    losses = run.column("eval_loss")[1:]
    return 2 * (1 + losses.index(min(losses))), min(losses)


def test_the_summary_names_the_best_step_and_its_advice_gets_it(overfitting):
    job = overfitting
    last = Run(job.output, job.call("train"))
    step, loss = best_of(last)
    assert 2 < step < 20
    assert f"has risen since step {step}, which was best at {loss:.4f}" in last.result.stdout
    advice = last.result.stdout.split("train again with ")[1].split(".\n")[0].split()

    best = job.call("train", {"output.merged": True, "output.keep": 1}, advice)
    assert f"Saved step {step}, the best by eval_loss." in best.stdout
    assert "has risen" not in best.stdout
    assert json.loads((job.output / "peftrun.json").read_text())["final_step"] == step
    assert (
        f"| Held-out loss | {last.column('eval_loss')[0]:.4f} | {loss:.4f} |" in (job.output / "README.md").read_text()
    )
    assert job.evaluate(adapter=job.output)["loss"] == pytest.approx(loss, abs=1e-5)
    peftrun("merge", job.output / f"checkpoints/step-{step}", "--output", job.folder / "expected")
    (name,) = (name for name in contents(job.output / "merged") if name.endswith(".safetensors"))
    assert contents(job.output / "merged")[name] == contents(job.folder / "expected")[name]


def test_patience_and_the_best_step_survive_a_resume(overfitting):
    job, settings = overfitting, {"train.early_stopping": 3, "output.final": "best", "output.keep": 1}
    unbroken = job.train(settings)
    step, loss = best_of(unbroken)
    assert len(unbroken.losses) == step + 6 < 24
    assert f"Stopped early, at step {step + 6} of 24" in unbroken.result.stdout

    job.call("train", settings, ["--stop-after", step + 3], code=75)
    lost = shutil.copytree(job.output, job.folder / "lost")
    resumed = Run(job.output, job.call("train", settings, ranks=2))
    assert resumed.losses == pytest.approx(unbroken.losses, abs=1e-3)
    assert job.evaluate(adapter=job.output)["loss"] == pytest.approx(loss, abs=1e-4)
    assert "already finished" in job.call("train", settings).stdout

    (lost / f"checkpoints/step-{step}" / WEIGHTS).write_bytes(b"")
    result = job.call("train", {**settings, "output.dir": lost})
    assert "the best step's adapter is lost" in result.stderr
    assert f"Saved step {step + 6}, the best by eval_loss that still has a checkpoint" in result.stdout


def test_a_scorer_is_best_where_it_is_highest(overfitting):
    scores = "for score in [9, 1, 3, 2, 3, 8]: input(); print(score)"
    scorer = {"command": [sys.executable, "-S", "-c", scores]}
    settings = {"eval.scorers": [scorer], "eval.max_questions": 1, "eval.max_tokens": 1, "train.eval_every": None}
    choice = {"train.best_metric": "eval_command", "train.early_stopping": 2, "output.keep_best": True}
    run = overfitting.train({**settings, **choice})
    assert run.column("eval_command") == [9, 1, 3, 2, 3]
    assert len(run.losses) == 12  # Evaluated after each tenth of the run.
    assert sorted(path.name for path in run.folder.glob("checkpoints/*")) == ["step-12", "step-6"]


def test_the_trainers_keys_for_these_are_read(tmp_path):
    axolotl = {"base_model": "m", "adapter": "lora", "lora_r": 8, "lora_alpha": 8, "lora_target_linear": True}
    data = {"datasets": [{"path": "rows.jsonl", "type": "alpaca"}], "val_set_size": 0.1, "learning_rate": 1e-4}
    (tmp_path / "job.yaml").write_text(json.dumps({**axolotl, **data, "early_stopping_patience": 3}))
    shown = peftrun("show-config", tmp_path / "job.yaml").stdout
    assert "early_stopping: 3\n" in shown
    assert "final: best\n" in shown
