"""Generated answers and their scores, in `eval` and during training."""

import json
import sys

import pytest
import python_stack as stack
from dialect_jobs import answer, user
from harness import Float32Job, Run, only_error, peftrun, read_jsonl, write_jsonl
from preferences import DPO, text_pairs

SHORT = {"eval.max_tokens": 6, "train.batch_size": 4}
ROWS = [{"prompt": f"{i}+{i}=", "completion": str(2 * i), "id": i} for i in range(40)]
# Keeps what it was sent, and scores by the row's own field.
RECORDER = """
import json, sys
for line in sys.stdin:
    print(line, end="", file=open(sys.argv[1], "a"))
    print(json.loads(line)["id"])
"""


def command(folder, source, *arguments, **options):
    (folder / "scorer.py").write_text(source)
    return {"command": [sys.executable, "-S", folder / "scorer.py", *arguments], **options}


def generated(model, rows_file, *settings):
    result = peftrun("generate", model, "--prompts", rows_file, "--max-tokens", 6, "--json", *settings)
    return [entry["text"] for entry in json.loads(result.stdout)["results"]]


def scored(job, overrides=None, *flags, **options):
    return json.loads(job.call("eval", overrides, ["--generate", "--json", *flags], **options).stdout)


def test_answers_are_generates_on_any_ranks_and_the_base_stands_beside_the_adapter(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, ROWS, {**SHORT, "eval.samples": 99})
    stack.make_adapter(stack.load_base(tiny_model), tmp_path / "adapter")
    same = ["model.quantization=nf4", "model.dtype=float32"]
    tuned, base = (generated(model, job.data, *same) for model in [tmp_path / "adapter", tiny_model])
    # The `answer` field wins over the completion, so every fourth is right.
    rows = [{**row, "answer": text if row["id"] % 4 == 0 else "no"} for row, text in zip(ROWS, tuned, strict=True)]
    write_jsonl(job.data, rows)

    flags = ["--adapter", tmp_path / "adapter", "--compare"]
    result = scored(job, None, *flags)
    assert tuned != base
    assert [sample["completion"] for sample in result["samples"]] == tuned
    assert [sample["completion"] for sample in result["base"]["samples"]] == base
    assert (result["exact_match"], result["questions"]) == (0.25, 40)
    assert result["base"]["exact_match"] < 0.25
    ends = peftrun("generate", tmp_path / "adapter", "--prompts", job.data, "--max-tokens", 6, "--json", *same).stdout
    assert result["cut_off"] == ends.count('"finish_reason":"length"') > 0
    assert scored(job, None, *flags[:2], ranks=3)["samples"] == result["samples"]
    text = job.call("eval", {"eval.samples": 1}, ["--generate", *flags]).stdout
    assert "Adapter: Over 40 answers: exact_match 0.250" in text
    assert text.count("  Base:  ") == 1


def test_a_chat_is_answered_from_before_its_last_answer(chat_model, tmp_path):
    rows = [{"messages": [user("a"), answer("b"), user(f"c{i}"), answer(f"d{i}")], "id": i} for i in range(3)]
    sent = tmp_path / "sent.jsonl"
    job = Float32Job(tmp_path, chat_model, rows, {**SHORT, "eval.scorers": [command(tmp_path, RECORDER, sent)]})
    assert scored(job)["command"] == 1
    texts = generated(chat_model, job.data, "model.quantization=nf4", "model.dtype=float32")
    requests = read_jsonl(sent)
    assert all(request.pop("completion_ids") for request in requests)
    assert requests == [
        {**row, "prompt": row["messages"][:3], "answer": f"d{row['id']}", "completion": text}
        for row, text in zip(rows, texts, strict=True)
    ]


def test_training_logs_the_held_out_rows_scores_and_is_not_changed_by_them(tiny_model, tmp_path):
    sent = tmp_path / "sent.jsonl"
    scorers = [command(tmp_path, RECORDER, sent, name="own", weight=0.5), {"regex": "^", "weight": 2}, "number"]
    settings = {"data.eval": 5, "train.eval_every": 2, "train.max_steps": 4, "adapter.dropout": 0.1}
    job = Float32Job(tmp_path, tiny_model, ROWS, {**SHORT, **settings, "adapter.type": "dora"})
    plain = job.train(ranks=2)
    job.call("train", {"eval.scorers": scorers}, ["--stop-after", 2], ranks=2, code=75)
    run = Run(job.output, job.call("train", {"eval.scorers": scorers}, ranks=2))
    assert run.losses == pytest.approx(plain.losses, abs=1e-6)

    held_out = read_jsonl(sent)[:5]
    own_file = write_jsonl(tmp_path / "held.jsonl", [ROWS[row["id"]] for row in held_out])
    assert job.evaluate({"data.eval": own_file})["loss"] == pytest.approx(run.column("eval_loss")[0], abs=1e-5)
    mean = sum(row["id"] for row in held_out) / 5
    assert run.column("eval_own") == pytest.approx([mean] * 3)
    assert run.column("eval_reward") == pytest.approx([mean / 2 + 2 + hit for hit in run.column("eval_number")])
    last = run.column("samples")[-1]
    assert [sample["prompt"] for sample in last] == [row["prompt"] for row in held_out[:4]]
    assert last == scored(job, {"eval.scorers": scorers}, "--adapter", job.output)["samples"]
    assert f"Prompt:  {last[0]['prompt']}" in run.result.stderr
    assert "Held-out regex: 1.000 -> 1.000." in run.result.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("sys.exit(3)", "exited with code 3 without giving a number"),
        ("time.sleep(99)", "gave no number within 2s"),
        ("print('nan')", 'printed "nan", which is not a finite number'),
        ("sys.stdout.write('0\\n0\\n')", "printed a line too many"),
    ],
)
def test_a_failing_scorer_ends_the_run_with_a_checkpoint(tiny_model, tmp_path, fault, message):
    source = f"import sys, time\nfor i, line in enumerate(sys.stdin):\n    {fault} if i == 3 else print(1)\n"
    settings = {"data.eval": 2, "train.eval_every": 2, "train.max_steps": 3}
    scorer = command(tmp_path, source, timeout="2s")
    job = Float32Job(tmp_path, tiny_model, ROWS, {**SHORT, **settings, "eval.scorers": [scorer]})
    assert message in only_error(job.call("train", code=1, ranks=2 if "exit" in fault else 1))
    assert (job.output / "checkpoints/step-2").is_dir()

    command(tmp_path, "input(); print(' 2.5 ')")  # It answers once, and is started for each.
    assert Run(job.output, job.call("train")).column("eval_command") == [1, 2.5, 2.5]


def test_a_signal_during_an_evaluation_saves_without_finishing_it(tiny_model, tmp_path):
    # Its parent is the rank.
    source = "import os, sys\nfor i, line in enumerate(sys.stdin):\n    i == 4 and os.kill(os.getppid(), 15); print(1)"
    scorer = command(tmp_path, source, "--key=5ecret")
    job = Float32Job(
        tmp_path, tiny_model, ROWS, {**SHORT, "data.eval": 4, "train.eval_every": 2, "eval.scorers": [scorer]}
    )
    assert "Stopped after step 2" in job.call("train", code=75).stdout
    assert Run(job.output, None).column("eval_command") == [1]
    assert "5ecret" not in (job.output / "peftrun.json").read_text()


def test_the_right_answer_as_test_sets_have_it(chat_model, tmp_path):
    def answers(rows, columns=None):
        result = scored(Float32Job(tmp_path, chat_model, rows, {**SHORT, "data.columns": columns}))
        return [sample["answer"] for sample in result["samples"]]

    assert answers([{"messages": [user("2+2")], "answer": 4}]) == ["4"]
    assert answers([{"prompt": "a", "completion": "b", "Answer": text} for text in ["c", ""]]) == ["c", "b"]
    assert answers([{"prompt": "a", "completion": "b", "gold": "c"}], {"answer": "gold"}) == ["c"]
    assert answers([{"answer": "a", "question": "b"}], {"prompt": "answer", "completion": "question"}) == ["b"]


def test_pairs_and_token_rows_are_questions_too(tiny_model, tmp_path):
    pairs = text_pairs(4)
    samples = scored(Float32Job(tmp_path / "pairs", tiny_model, pairs, {**SHORT, **DPO}))["samples"]
    assert [(row["prompt"], row["answer"]) for row in samples] == [(row["prompt"], row["chosen"]) for row in pairs]

    ids = stack.byte_tokenizer()("ab:cd").input_ids
    rows = [{"input_ids": ids, "labels": [-100] * 3 + ids[3:]}] * 5
    result = scored(Float32Job(tmp_path / "ids", tiny_model, rows, SHORT), {"eval.max_questions": 2})
    assert [(row["prompt"], row["answer"]) for row in result["samples"]] == [("ab:", "cd")] * 2


def test_what_cannot_be_scored_is_refused_before_the_weights_load(tiny_model, tmp_path):
    job = Float32Job(tmp_path, tiny_model, ROWS, {"data.eval": 2})
    texts = write_jsonl(tmp_path / "texts.jsonl", [{"text": "abc"}])
    for overrides, message in [
        ({"eval.scorers": ["exact"]}, "exact_match"),
        ({"eval.scorers": ["number", "number"]}, "two scorers are called number"),
        ({"eval.scorers": {"command": ["no-such-scorer"]}}, "cannot start 'no-such-scorer'"),
        ({"eval.scorers": "number", "data.eval": None}, "no held-out rows to answer"),
        ({"eval.scorers": "number", "data.eval": texts}, "texts.jsonl:1: the row has no prompt"),
        ({"train.best_metric": "eval_number"}, "no metric eval_number"),
    ]:
        assert message in job.refusal(overrides)
