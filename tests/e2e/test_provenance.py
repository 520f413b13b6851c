"""What an adapter records of its base and its rows, and how later commands follow that."""

import json
import shutil

import pytest
from dialect_jobs import answer, user
from harness import Job, edit_json, hub_environment, peftrun, write_jsonl
from mock_hub import MockHub
from preferences import DPO, text_pairs
from transformers import AutoTokenizer


def prompt_tokens(model, *flags, **options):
    result = peftrun("generate", model, "--prompt", "Hi", "--max-tokens", 1, "--json", *flags, **options)
    return json.loads(result.stdout)["results"][0]["prompt_tokens"]


@pytest.mark.parametrize("kind", ["completion", "chat", "rendered text"])
def test_generate_puts_a_prompt_as_the_training_rows_were(chat_model, tmp_path, kind):
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    messages = [user("One?"), answer("Two.")]
    row = {
        "completion": {"prompt": "One?", "completion": "Two."},
        "chat": {"messages": messages},
        "rendered text": {"text": tokenizer.apply_chat_template(messages, tokenize=False)},
    }[kind]
    adapter = Job(tmp_path, chat_model, [row], {"output.merged": True}).train().folder
    plain = len(tokenizer("Hi")["input_ids"])
    templated = len(tokenizer.apply_chat_template([user("Hi")], add_generation_prompt=True)["input_ids"])
    expected = plain if kind == "completion" else templated
    assert prompt_tokens(adapter) == prompt_tokens(adapter / "merged") == expected
    if kind == "completion":
        assert prompt_tokens(adapter, "--chat") == templated


def test_generate_puts_a_prompt_behind_the_preamble_that_instructions_had(tiny_model, tmp_path):
    job = Job(tmp_path, tiny_model, [{"instruction": "Hi", "output": "Two."}], {"data.max_length": 256})
    (row,) = json.loads(job.call("preview", flags=["--json"]).stdout)["rows"]
    adapter = job.train().folder
    assert prompt_tokens(adapter) == row["labels"].count(-100)
    assert prompt_tokens(adapter, "--raw") == len(AutoTokenizer.from_pretrained(tiny_model)("Hi")["input_ids"])
    result = peftrun("generate", adapter, "tokenizer.chat_template=none", "--prompt", "Hi", "--max-tokens", 1, "--json")
    assert json.loads(result.stdout)["results"][0]["prompt_tokens"] == row["labels"].count(-100)
    assert "behind Alpaca's preamble" in result.stderr


def test_dpo_from_a_chat_adapter_uses_its_template(chat_model, tmp_path):
    job = Job(tmp_path, chat_model, [{"messages": [user("One?"), answer("Two.")]}])
    tuned = job.train().folder
    pairs = {**DPO, "data.train": write_jsonl(tmp_path / "pairs.jsonl", text_pairs(4))}

    def rows(settings):
        return json.loads(job.call("preview", {**pairs, **settings}, ["--json"]).stdout)["rows"]

    as_chat = rows({"data.format": "chat"})
    assert rows({}) != as_chat
    assert rows({"adapter.init_from": tuned}) == rows({"model.path": tuned}) == as_chat
    pairs["model.base_adapters"] = [tuned]
    preferred = job.train(pairs).folder
    assert prompt_tokens(preferred) == prompt_tokens(tuned)
    assert job.evaluate(pairs, adapter=preferred) == job.evaluate({**pairs, "data.format": "chat"}, adapter=preferred)


def test_later_commands_take_the_base_at_the_commit_that_was_trained_on(job, tiny_model, tmp_path):
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    edit_json(moved / "config.json", rms_norm_eps=0.5)
    by_id = {"model.path": "org/tiny"}
    with MockHub() as hub:
        first = hub.publish_folder("org/tiny", tiny_model)
        env = hub_environment(hub, tmp_path)
        job.call("train", by_id, ["--stop-after", 1], code=75, env=env)
        second = hub.publish_folder("org/tiny", moved)
        assert "step-1" in job.call("train", by_id, ["--overwrite"], env=env).stderr
        assert json.loads((job.output / "adapter_config.json").read_text())["revision"] == first

        elsewhere = hub_environment(hub, tmp_path / "elsewhere")
        expected = job.evaluate(adapter=job.output)
        assert job.evaluate(by_id, adapter=job.output, env=elsewhere) == expected
        assert job.evaluate({**by_id, "model.revision": "main"}, adapter=job.output, env=elsewhere) != expected
        assert job.evaluate({"model.path": job.output}, env=elsewhere) == pytest.approx(expected, abs=1e-4)
        peftrun("merge", job.output, "--output", tmp_path / "merged", env=elsewhere)
        assert json.loads((tmp_path / "merged" / "config.json").read_text())["rms_norm_eps"] != 0.5
        assert first in peftrun("inspect-adapter", job.output, "--base", "org/tiny", env=elsewhere).stderr

        job.call("train", by_id, ["--overwrite"], env=env)
        assert json.loads((job.output / "peftrun.json").read_text())["base"]["commit"] == second


def test_no_file_holds_the_home_folders_path_and_the_base_is_found_all_the_same(tiny_model, tmp_path):
    home = tmp_path / "an_account"
    model = shutil.copytree(tiny_model, home / "models" / "base")
    edit_json(model / "config.json", _name_or_path=str(model))
    edit_json(model / "tokenizer_config.json", name_or_path=str(model))
    job = Job(home / "work", model, [{"text": "some words"}], {"output.merged": True, "tokenizer.path": model})
    env = {"HOME": str(home)}
    job.call("train", env=env, cwd=job.folder)
    for file in job.output.rglob("*"):
        assert file.is_dir() or b"account" not in file.read_bytes(), file
    named = json.loads((job.output / "adapter_config.json").read_text())["base_model_name_or_path"]
    assert (job.folder / named).samefile(model)

    assert "already finished" in job.call("train", env=env).stdout
    assert prompt_tokens(job.output, env=env) == 2
    peftrun("merge", job.output, "--output", tmp_path / "merged", env=env)
