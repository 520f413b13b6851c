"""Published chat formats with channels or without an end of turn, through preview, generate and merge."""

import itertools
import json
import re
import shutil

import pytest
import python_stack as stack
import torch
import transformers
from chat_cases import AGENT_CASES, CASES, answer, turns
from harness import DEVICE, Job, edit_json, edit_tensors, finish, peftrun, start
from test_chat_templates import PUBLISHED
from test_tokenizer import probe
from tokenizers import Regex, Tokenizer, models
from tokenizers import pre_tokenizers as pre


def make_model(folder, name):
    """A Llama with the published template, whose markers are special tokens."""
    template = (PUBLISHED / f"{name}.jinja").read_text()
    tokenizer = stack.byte_tokenizer()
    tokenizer.add_tokens(sorted(set(re.findall(r"<\|\w+\|?>|<\w+\|>", template))), special_tokens=True)
    tokenizer.chat_template = template
    stack.make_model(folder, vocab_size=len(tokenizer), max_position_embeddings=4096, tie_word_embeddings=False)
    tokenizer.save_pretrained(folder)
    return tokenizer


def previewed(job, overrides=None):
    return json.loads(job.call("preview", overrides, ["--json", "--rows", "20"]).stdout)["rows"]


def trained_text(tokenizer, row):
    return tokenizer.decode([label for label in row["labels"] if label != -100])


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("gemma4_v10", ["system", "thought", "parallel calls", "text and call"]),
        ("glm4moe", ["system", "thought", "two rounds", "ends in a thought and call"]),
    ],
)
def test_what_only_generation_has_is_added_as_in_trls_training_template(tmp_path, name, names):
    tokenizer = make_model(tmp_path / "model", name)
    cases = [(CASES | AGENT_CASES)[each] for each in names]
    rows = [{"messages": case["messages"], **case.get("variables", {})} for case in cases]
    job = Job(tmp_path, tmp_path / "model", rows, {"data.max_length": 4096, "data.shuffle": False})
    for row, found in zip(rows, previewed(job), strict=True):
        expected = tokenizer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            chat_template=(PUBLISHED / f"{name}_training.jinja").read_text(),
            return_assistant_tokens_mask=True,
        )
        assert tokenizer.decode(found["input_ids"]) == tokenizer.decode(expected["input_ids"])
        trained = tokenizer.decode(list(itertools.compress(expected["input_ids"], expected["assistant_masks"])))
        assert trained_text(tokenizer, found) == trained.replace("<turn|>\n", "<turn|>")


def test_gpt_oss_scores_both_channels_of_a_pair_on_the_given_day(tmp_path):
    tokenizer = make_model(tmp_path / "model", "gptoss")
    pair = {"prompt": turns("1?", "1.", "2?"), "chosen": [answer("2.", "Count.")], "rejected": [answer("3.")]}
    job = Job(tmp_path, tmp_path / "model", [pair], {"train.objective": "dpo"})
    for day in ("2025-03-07", "2025-03-08"):  # The second must not come from the token cache.
        [row] = previewed(job, {"tokenizer.template_date": day})
        assert f"Current date: {day}" in tokenizer.decode(row["chosen"]["input_ids"])
    assert [trained_text(tokenizer, row[side]) for side in ("chosen", "rejected")] == [
        "<|channel|>analysis<|message|>Count.<|end|><|start|>assistant<|channel|>final<|message|>2.<|return|>",
        "<|channel|>final<|message|>3.<|return|>",
    ]


def make_reciter(folder, ids):
    """Makes the model follow each of the ids with the next."""

    def edit(tensors):
        for name, tensor in tensors.items():
            if name.endswith(("o_proj.weight", "down_proj.weight", "lm_head.weight", "embed_tokens.weight")):
                tensor.zero_()
        tensors["model.norm.weight"] = torch.ones_like(tensors["model.norm.weight"])
        for axis, (last, following) in enumerate(itertools.pairwise(ids)):
            tensors["model.embed_tokens.weight"][last, axis] = tensors["lm_head.weight"][following, axis] = 1

    edit_tensors(folder / "model.safetensors", edit)


@pytest.mark.parametrize(
    ("name", "last", "text", "end"),
    [
        ("gptoss", "t", "<|channel|>A<|message|>x<|end|><|start|>y", "<|return|>"),
        ("gptoss", "t", "<|channel|>C<|message|>x", "<|call|>"),
        ("gemma4_v5", "\n", "<|channel>x<channel|><|tool_call>y<tool_call|>", "<|tool_response>"),
        ("muse_glimmer", "t", "<|message|>x<|eom|><|start|>y", "<|eot|>"),
    ],
)
def test_generation_shows_the_channels_and_stops_only_at_the_end_of_the_answer(tmp_path, name, last, text, end):
    tokenizer = make_model(tmp_path, name)
    make_reciter(tmp_path, tokenizer.encode(f"{last}{text}{end}z"))
    flags = [f"distributed.device={DEVICE}", "model.quantization=none", "--chat", "--max-tokens", "12", "--json"]
    [written] = json.loads(peftrun("generate", tmp_path, "--prompt", "Hi", *flags).stdout)["results"]
    assert (written["text"], written["token_ids"]) == (text, tokenizer.encode(text + end))


def test_a_merge_of_gpt_oss_stops_at_an_answer_or_a_call_and_not_after_its_reasoning(tmp_path):
    tokenizer = make_model(tmp_path / "model", "gptoss")
    for file in ("config.json", "generation_config.json"):
        edit_json(tmp_path / "model" / file, eos_token_id=tokenizer.eos_token_id)
    run = Job(tmp_path, tmp_path / "model", [AGENT_CASES["thought"]], {"output.merged": True}).train()
    ends = json.loads((run.folder / "merged" / "generation_config.json").read_text())["eos_token_id"]
    assert tokenizer.convert_ids_to_tokens(ends) == ["</s>", "<|return|>", "<|call|>"]


@pytest.mark.parametrize("file", ["chat_template.json", "processor_config.json"])
def test_a_template_may_be_the_processors_alone(tiny_model, tmp_path, file):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
    (model / file).write_text(json.dumps({"chat_template": template}))
    [row] = previewed(Job(tmp_path, model, [{"messages": turns("q", "r")}]))
    assert stack.byte_tokenizer().decode(row["input_ids"]) == "u:q</s>a:r</s>"


def test_qwen3_5_keeps_combining_marks_in_their_words_whatever_class_it_names(tmp_path):
    word = "x\u0301"
    [(spelled, _)] = pre.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(word)
    merges = [(spelled[:size], spelled[size]) for size in range(1, len(spelled))]
    pieces = [*sorted(pre.ByteLevel.alphabet()), *map("".join, merges), "<|endoftext|>"]
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    letters = pre.Split(Regex(r"\p{L}+"), "isolated")
    backend.pre_tokenizer = pre.Sequence([letters, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    model, saved = tmp_path / "model", tmp_path / "saved"
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|endoftext|>").save_pretrained(model)
    edit_json(model / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer")
    (model / "config.json").write_text('{"model_type": "qwen3_5"}')

    expected = transformers.AutoTokenizer.from_pretrained(model).encode(word)
    assert len(expected) == 1
    assert probe(model, [{"text": word, "add_special_tokens": True}])[1][0]["ids"] == expected
    saved.mkdir()
    assert finish(start(["probe_text", model, model, "{}", saved])).returncode == 0
    assert transformers.AutoTokenizer.from_pretrained(saved).encode(word) == expected
