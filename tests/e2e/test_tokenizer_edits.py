"""Added tokens and a new BOS, EOS or pad token, through probe_text, against the same edits in transformers."""

import json
import random
import subprocess

import pytest
from tokenizer_styles import STYLES, WORDS, byte_level, random_words, template
from tokenizers import Tokenizer, pre_tokenizers, processors
from transformers import AutoTokenizer

ROLES = {"bos_token": "<|go|>", "eos_token": "<|stop|>", "pad_token": "<|fill|>"}
EDITS = {"add_tokens": ["<tool>", "the", "new wörd"], **ROLES}
RNG = random.Random(0)
TEXTS = [random_words(RNG, WORDS + [*EDITS["add_tokens"], *ROLES.values()] * 8) for _ in range(60)]


def run_probe(*arguments):
    lines = "".join(json.dumps({"text": text, "add_special_tokens": True}) + "\n" for text in TEXTS)
    return subprocess.run(["probe_text", *arguments], input=lines, capture_output=True, text=True, timeout=60)


def probe(*arguments):
    """Returns the summary, the ids of each text and the log."""
    run = run_probe(*arguments)
    assert run.returncode == 0, run.stderr
    summary, *replies = map(json.loads, run.stdout.encode().splitlines())
    return summary, [reply["ids"] for reply in replies], run.stderr


def edit(folder, edits):
    """Checks that the written files alone give the same tokenizer, here and in transformers."""
    output = folder / "edited"
    summary, ids, log = probe(folder, folder, json.dumps(edits), output)
    new_ids = summary.pop("new_ids")
    assert not (output / "config.json").exists()
    assert probe(output)[:2] == (summary, ids)
    auto = AutoTokenizer.from_pretrained(output)
    assert (auto.bos_token_id, auto.eos_token_id) == (summary["bos"], summary["eos"])
    assert auto(TEXTS).input_ids == ids
    return auto, new_ids, log


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", STYLES)
def test_edits_equal_those_of_transformers(name, tmp_path):
    reference = AutoTokenizer.from_pretrained(STYLES[name].save(tmp_path))
    size = len(reference)
    successors = {reference.bos_token_id: "<|go|>", reference.eos_token_id: "<|stop|>"}
    reference.add_tokens(EDITS["add_tokens"])
    reference.add_special_tokens(dict(ROLES))

    auto, new_ids, _ = edit(tmp_path, EDITS)
    assert new_ids == list(range(size, len(reference)))
    assert auto.get_vocab() == reference.get_vocab()
    assert {role: getattr(auto, role) for role in ROLES} == ROLES
    plain = {"add_special_tokens": False}
    assert auto(TEXTS, **plain).input_ids == reference(TEXTS, **plain).input_ids
    frame = [successors[token] for token in reference("").input_ids]
    assert auto.convert_ids_to_tokens(auto("").input_ids) == frame


def test_no_edits_keep_the_bytes(tmp_path):
    STYLES["tokens_in_old_files"].save(tmp_path)
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf{{ messages }}\r\n")
    summary, _, _ = probe(tmp_path, tmp_path, "{}", tmp_path / "edited")
    assert summary["new_ids"] == []
    (tmp_path / "config.json").unlink()
    assert files_in(tmp_path / "edited") == files_in(tmp_path)


def test_the_files_agree_and_are_the_same_each_time(tmp_path):
    auto, _, _ = edit(STYLES["tokens_in_old_files"].save(tmp_path), EDITS)
    files = files_in(tmp_path / "edited")
    beyond = {token: number for token, number in auto.vocab.items() if number >= auto.vocab_size}
    assert json.loads(files["added_tokens.json"]) == beyond and "<tool>" in beyond
    assert json.loads(files["special_tokens_map.json"]) == ROLES
    for source in [tmp_path, tmp_path / "edited"]:
        probe(source, tmp_path, json.dumps(EDITS), tmp_path / "again")
        assert files_in(tmp_path / "again") == files


def test_known_tokens_keep_their_ids(tmp_path):
    vocabulary = AutoTokenizer.from_pretrained(STYLES["llama3"].save(tmp_path)).get_vocab()
    auto, new_ids, log = edit(tmp_path, {"add_tokens": ["he", "<|user|>"], "eos_token": "<|end|>"})
    assert new_ids == [] and auto.get_vocab() == vocabulary
    assert all(f"'{token}' is already token {vocabulary[token]}" in log for token in ["he", "<|user|>", "<|end|>"])
    assert auto.tokenize("the") == ["t", "he"]
    assert auto.decode([vocabulary["<|user|>"]], skip_special_tokens=True) == ""
    assert (auto.bos_token, auto.eos_token) == ("<s>", "<|end|>")


def test_a_new_token_may_have_several_roles(tmp_path):
    edits = {"add_tokens": ["<x>", "<y>"], "bos_token": "<x>", "eos_token": "<x>"}
    auto, new_ids, _ = edit(STYLES["llama3"].save(tmp_path), edits)
    assert new_ids == auto.convert_tokens_to_ids(["<x>", "<y>"])
    assert auto.bos_token_id == auto.eos_token_id == new_ids[0]


def test_one_token_that_was_both_bos_and_eos(tmp_path):
    both = processors.TemplateProcessing("<s> $A <s>", "<s> $A <s> <s> $B <s>", [("<s>", 1)])
    byte_level(post_processor=both, settings={"eos_token": "<s>"}).save(tmp_path)
    edit(tmp_path, {"eos_token": "<e>"})
    backend = Tokenizer.from_file(str(tmp_path / "edited" / "tokenizer.json"))
    assert backend.encode("a").tokens == ["<s>", "a", "<e>"]
    assert backend.encode("a", "b").tokens == ["<s>", "a", "<e>", "<s>", "b", "<e>"]


def test_roles_that_only_the_model_config_names(tmp_path):
    config = {"model_type": "gpt2", "bos_token_id": 1, "eos_token_id": 2}
    files = {"config.json": config, "tokenizer_config.json": {"model_max_length": int(1e30)}}
    byte_level(post_processor=template("<s> $A </s>"), files=files).save(tmp_path)
    auto, _, _ = edit(tmp_path, {"bos_token": "<b>"})
    assert auto.convert_ids_to_tokens(auto("").input_ids) == ["<b>", "</s>"]
    assert auto.eos_token == "</s>" and isinstance(auto.model_max_length, int)


def test_a_step_that_the_class_would_drop_is_kept(tmp_path):
    digits = pre_tokenizers.Digits(individual_digits=True)
    byte_level(digits, use_regex=True, settings={"tokenizer_class": "GPT2Tokenizer"}).save(tmp_path)
    auto, _, _ = edit(tmp_path, EDITS)
    assert "Digits" in str(auto.backend_tokenizer.pre_tokenizer)


def test_empty_and_repeated_tokens_are_refused(tmp_path):
    STYLES["llama3"].save(tmp_path)
    for edits, part in [
        ({"add_tokens": ["a", ""]}, "tokenizer.add_tokens: a token is empty"),
        ({"add_tokens": ["<x>", "b", "<x>"]}, "tokenizer.add_tokens: '<x>' is there twice"),
        ({"eos_token": ""}, "tokenizer.eos_token: a token is empty"),
    ]:
        run = run_probe(tmp_path, tmp_path, json.dumps(edits), tmp_path / "edited")
        assert run.returncode == 2 and part in run.stderr
