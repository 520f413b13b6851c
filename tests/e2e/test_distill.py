"""Distillation against TRL and plain PyTorch, with each kind of teacher."""

import json
import os
import re
import shutil

import families
import pytest
import python_stack as stack
from checkpoints import FORMATS, SIZES, write_checkpoint, write_dense
from harness import DEVICE, Float32Job, Job, contents, edit_json, edit_tensors, hub_environment, only_error, read_jsonl
from mock_hub import MockHub
from teachers import DISTILL, completion_rows, divergence_from, train_on_policy, train_with_gkd

IS_WIDE = bool(os.environ.get("PEFTRUN_TEST_ALL_LOSSES"))
TOKEN_ROWS = stack.token_rows(8)
TEXT_ROWS = completion_rows(8)
pytestmark = pytest.mark.filterwarnings("ignore:`gradient_checkpointing` is deprecated", "ignore:.*trl.experimental")


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """Wider and shallower than the tiny model, with a tied lm_head and a soft cap."""
    return families.make_model(tmp_path_factory.mktemp("gemma"), "gemma2", hidden_size=56, num_hidden_layers=2)


@pytest.fixture(scope="module")
def start(tiny_model, tmp_path_factory):
    """An adapter of the student's, which its teacher must not have."""
    return stack.make_adapter(stack.load_base(tiny_model), tmp_path_factory.mktemp("start"), use_dora=True)


@pytest.fixture(scope="module")
def expert(tiny_model, tmp_path_factory):
    """A teacher's adapter on the tiny model."""
    return stack.make_adapter(stack.load_base(tiny_model), tmp_path_factory.mktemp("expert"), r=7, lora_alpha=20)


def with_adapter(model, adapter, quantization="nf4"):
    return stack.load_adapter(stack.load_base(model, quantization), adapter)


def assert_curve(run, losses, norms):
    assert run.losses == pytest.approx(losses, abs=2e-4)
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-3)


@pytest.mark.parametrize("beta", [0.3, 0.0, 1.0] if IS_WIDE else [0.3])
def test_on_given_text_the_curve_is_gkds_on_any_ranks(tiny_model, gemma, start, tmp_path, beta):
    theirs = train_with_gkd(with_adapter(tiny_model, start), stack.load_base(gemma), TOKEN_ROWS, tmp_path, beta)
    assert theirs[2]["loss"] < 0.95 * theirs[0]["loss"]
    settings = {"distill.teacher": gemma, "distill.beta": beta, "adapter.init_from": start, "train.epochs": 2}
    job = Float32Job(tmp_path, tiny_model, TOKEN_ROWS, {**DISTILL, **settings, "train.micro_batch_tokens": 40})
    for ranks in [1, 3]:
        assert_curve(job.train(ranks=ranks), *([line[name] for line in theirs] for name in ["loss", "grad_norm"]))


@pytest.mark.parametrize("beta", [1.0, 0.0, 0.5] if IS_WIDE else [1.0])
def test_on_the_students_answers_the_curve_is_trls_with_no_second_base(tiny_model, start, expert, tmp_path, beta):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(model / "generation_config.json", eos_token_id=257)
    # Random weights would hardly ever end an answer.
    edit_tensors(model / "model.safetensors", lambda tensors: tensors["lm_head.weight"][257].mul_(3))
    sampling = {"beta": beta, "temperature": 0.7, "top_k": 1}
    models = with_adapter(model, start), with_adapter(model, expert)
    theirs = train_on_policy(*models, TEXT_ROWS, tmp_path, max_completion_length=8, **sampling)
    settings = {f"distill.{key}": value for key, value in {**sampling, "max_tokens": 8, "on_policy": 1}.items()}
    settings |= {"distill.teacher_adapter": expert, "adapter.init_from": start, "train.epochs": 2}
    run = Float32Job(tmp_path, model, TEXT_ROWS, {**DISTILL, **settings}).train(ranks=2)
    assert_curve(run, *([line[name] for line in theirs] for name in ["loss", "grad_norm"]))
    names = {"entropy": "entropy", "answer_tokens": "completions/mean_length"}
    for ours, name in {**names, "cut_off_share": "completions/clipped_ratio"}.items():
        assert run.column(ours) == pytest.approx([line[name] for line in theirs], abs=2e-4), name
    assert min(run.column("cut_off_share")) < 1
    assert run.result.stderr.count("] loaded ") == 1


@pytest.mark.parametrize(
    ("student_rows", "teacher_rows", "beta"),
    [(450, 301, 0.6), *([(301, 450, 0.0), (320, 301, 1.0)] if IS_WIDE else [])],
)
def test_a_trained_lm_head_learns_over_the_rows_that_both_have(tmp_path, student_rows, teacher_rows, beta):
    model = families.make_model(tmp_path / "model", "gemma2", vocab_size=student_rows, tie_word_embeddings=False)
    teacher = families.make_model(tmp_path / "teacher", "cohere2", vocab_size=teacher_rows)
    targets = {"target_modules": ["v_proj", "lm_head"], "modules_to_save": ["embed_tokens"]}
    adapter = stack.make_adapter(stack.load_base(model), tmp_path / "start", **targets)
    loss_of = divergence_from(stack.load_base(teacher, "none"), beta, 1.5)
    theirs = stack.train(with_adapter(model, adapter), [TOKEN_ROWS[:4], TOKEN_ROWS[4:]], 3e-3, loss_of=loss_of)
    settings = {"teacher": teacher, "teacher_quantization": "none", "beta": beta, "temperature": 1.5}
    settings = {**DISTILL, **{f"distill.{key}": value for key, value in settings.items()}}
    job = Float32Job(tmp_path, model, TOKEN_ROWS, {**settings, "adapter.init_from": adapter})
    run = job.train(ranks=2)
    assert_curve(run, theirs["loss"], theirs["grad_norm"])
    assert "both distributions are over the first 301" in run.result.stderr
    half = job.train({"model.dtype": "float16", "train.gradient_checkpointing": True})
    assert half.losses == pytest.approx(run.losses, rel=1e-2)
    assert half.column("grad_norm") == pytest.approx(run.column("grad_norm"), rel=1e-2)


@pytest.mark.parametrize("changes_embedding", [False, True])
def test_the_teacher_lacks_the_students_base_adapters(tiny_model, start, tmp_path, changes_embedding):
    earlier = start
    if changes_embedding:
        earlier = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "a", target_modules=["embed_tokens"])
    targets = {"target_modules": ["embed_tokens", "lm_head", "up_proj"], "use_dora": True}
    teacher = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "teacher", **targets)
    settings = {"model.base_adapters": [earlier], "distill.teacher": teacher, "train.max_steps": 1}
    run = Float32Job(tmp_path, tiny_model, TOKEN_ROWS, {**DISTILL, **settings}).train()
    loss_of = divergence_from(with_adapter(tiny_model, teacher), 1.0)
    assert run.losses == pytest.approx([loss_of(with_adapter(tiny_model, earlier), TOKEN_ROWS[:4]).item()], abs=1e-4)
    assert ("loaded the teacher's" in run.result.stderr) == changes_embedding


@pytest.mark.parametrize("family", families.FAMILIES if IS_WIDE else ["gpt2"])
def test_any_family_teaches_also_where_a_rank_has_no_example(tiny_model, tmp_path, family):
    teacher = families.make_model(tmp_path / "teacher", family)
    settings = {"distill.teacher": teacher, "distill.teacher_quantization": "none", "distill.beta": 0.5}
    job = Float32Job(tmp_path, tiny_model, TOKEN_ROWS[:1], {**DISTILL, **settings, "distributed.offload": "weights"})
    expected = divergence_from(stack.load_base(teacher, "none"), 0.5)(stack.load_base(tiny_model), TOKEN_ROWS[:1])
    assert job.train(ranks=2).losses == pytest.approx([expected.item()], abs=1e-4)


def test_prepare_downloads_a_teacher_that_is_stored_quantized(tiny_model, tmp_path):
    original = stack.make_model(tmp_path / "original", **SIZES)
    values = write_checkpoint(original, tmp_path / "teacher", *FORMATS["fp8 static"])
    job = Float32Job(tmp_path, tiny_model, TOKEN_ROWS[:4], {**DISTILL, "distill.teacher": "school/teacher"})
    with MockHub() as hub:
        hub.publish_folder("school/teacher", tmp_path / "teacher")
        env = hub_environment(hub, tmp_path)
        job.call("prepare", env=env)
    loss_of = divergence_from(stack.load_base(write_dense(original, tmp_path / "dense", values), "none"), 1.0)
    expected = loss_of(stack.load_base(tiny_model), TOKEN_ROWS[:4]).item()
    assert job.train(env={**env, "HF_HUB_OFFLINE": "1"}).losses == pytest.approx([expected], abs=1e-4)


def test_a_mixed_run_resumes_exactly_with_the_same_teacher_and_evaluates_on_the_given_text(tiny_model, gemma, tmp_path):
    teacher = shutil.copytree(gemma, tmp_path / "teacher")
    settings = {"distill.teacher": teacher, "distill.on_policy": 0.5, "distill.max_tokens": 6, "train.epochs": 2}
    job = Float32Job(tmp_path, tiny_model, TEXT_ROWS, {**DISTILL, **settings, "data.eval": tmp_path / "train.jsonl"})
    unbroken = job.train()
    assert 0.2 < sum(unbroken.column("sampled_share")) / 4 < 0.8
    assert job.train(ranks=3).losses == pytest.approx(unbroken.losses, abs=1e-4)
    job.call("train", flags=["--stop-after", 2], code=75)
    edit_tensors(teacher / "model.safetensors", lambda tensors: tensors["model.norm.weight"].mul_(2))
    assert "the content of the teacher" in only_error(job.call("train", code=2))
    job.call("train", {"distill.teacher": gemma})
    assert contents(job.output)["adapter_model.safetensors"] == contents(unbroken.folder)["adapter_model.safetensors"]
    assert "Its teacher was " in (job.output / "README.md").read_text()

    before, after = unbroken.column("eval_loss")
    assert after < before
    given = job.evaluate({"distill.teacher": gemma, "distill.on_policy": 0}, adapter=job.output)
    assert given["loss"] == pytest.approx(after, abs=1e-4)


def test_a_sweeps_trials_share_the_teacher_and_are_the_runs_alone(tiny_model, gemma, tmp_path):
    targets = {"target_modules": ["embed_tokens", "q_proj"], "use_dora": True}
    adapter = stack.make_adapter(stack.load_base(gemma), tmp_path / "adapter", **targets)
    settings = {"distill.teacher": gemma, "distill.teacher_adapter": adapter, "distill.max_tokens": 4}
    job = Float32Job(tmp_path, tiny_model, TEXT_ROWS, {**DISTILL, **settings, "data.eval": tmp_path / "train.jsonl"})
    result = job.call("sweep", {"sweep": {"distill.on_policy": [0, 1], "distill.beta": [0.5, 1]}})
    assert result.stderr.count("loaded the teacher's") == 1
    for trial, overrides in [(1, {"distill.beta": 0.5}), (4, {"distill.on_policy": 1})]:
        losses = [line["loss"] for line in read_jsonl(job.output / f"trial-{trial}/metrics.jsonl") if "loss" in line]
        assert losses == pytest.approx(job.train(overrides).losses, abs=1e-6)


def test_what_cannot_be_taught_is_refused_before_the_weights_load(tiny_model, gemma, expert, tmp_path):
    teacher = shutil.copytree(gemma, tmp_path / "teacher", ignore=shutil.ignore_patterns("*.safetensors"))
    job = Job(tmp_path, tiny_model, TEXT_ROWS, {**DISTILL, "distill.teacher": teacher})
    assert "the student has added tokens" in job.refusal({"tokenizer.add_tokens": ["ab"]})
    assert "nothing to teach" in job.refusal({"distill.teacher": None})
    assert "nothing to teach" in job.refusal({"distill.teacher": expert, "adapter.init_from": expert})
    texts = tmp_path / "texts.txt"
    texts.write_text("Some text.\n")
    assert "have no prompt" in job.refusal({"data.train": texts, "distill.on_policy": 0.5})

    tokenizer = json.loads((teacher / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    edit_json(teacher / "tokenizer.json", **tokenizer)
    assert "vocabulary differs from the student's at 2 ids" in job.refusal()
    for file in teacher.glob("tokenizer*"):
        file.unlink()
    edit_json(teacher / "config.json", vocab_size=320)
    assert "has 320 rows, and the student's 301" in job.refusal()

    kept = shutil.copytree(expert, tmp_path / "kept")
    replacing = job.call("train", {"distill.teacher": kept, "output.dir": kept}, ["--overwrite"], code=2)
    assert "reads its teacher from there" in only_error(replacing)
    assert contents(kept) == contents(expert)


@pytest.mark.skipif(DEVICE != "cpu", reason="it reads a CPU rank's peak")
def test_the_plan_bounds_the_peak_with_a_larger_teacher(tmp_path):
    sizes = {"vocab_size": 12000, "num_attention_heads": 2, "max_position_embeddings": 512}
    model = stack.make_model(tmp_path / "model", hidden_size=128, intermediate_size=256, **sizes)
    teacher = stack.make_model(tmp_path / "teacher", hidden_size=384, intermediate_size=2048, **sizes)
    settings = {"distill.teacher": teacher, "distill.teacher_quantization": "none", "train.micro_batch_tokens": 4096}
    job = Job(tmp_path, model, [{"input_ids": list(range(400))}] * 4, {**DISTILL, **settings})
    planned = json.loads(job.call("plan", flags=["--json"]).stdout)["bytes_per_rank"]
    peak = float(re.search(r"held at most ([\d.]+) MiB", job.train().result.stdout)[1]) * 2**20
    assert peak <= planned <= 1.15 * peak
