"""LlamaFactory's configs and dataset_info.json through the real command.

The expected texts are what LlamaFactory 0.9.5 makes of these rows; « and » enclose its labels.
"""

import json

import pytest
import python_stack as stack
import transformers
import yaml
from dialect_jobs import adapter_shapes, preview, train
from harness import Job, only_error, peftrun

MARKERS = ["<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>"]


def said(role, text):
    return {"from": role, "value": text}


def headed(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def replied(text, prefill=""):
    return f"<|im_start|>assistant\n{prefill}«{text}<|im_end|>\n»"


EMPTY = "<think>\n\n</think>\n\n"
THOUGHT = "<think>\nHm\n</think>\n\n"
DATA = {
    "plain": ({}, {"instruction": "Add", "input": "2, 2", "output": "4", "notes": "unread", "system": "unread"}),
    "named": (
        {"columns": {"prompt": "q", "response": "a", "system": "rules", "history": "before"}},
        {"q": "Q", "input": "unread", "a": "A", "rules": "S", "before": [["P", THOUGHT + "B"]]},
    ),
    "tagged": (
        {
            "formatting": "sharegpt",
            "columns": {"messages": "log"},
            "tags": {"role_tag": "who", "content_tag": "text", "user_tag": "me", "assistant_tag": "it"},
        },
        {"log": [{"who": "me", "text": "Q", "mood": "unread"}, {"who": "it", "text": "A"}]},
    ),
    "tools": (
        {"formatting": "sharegpt", "columns": {"messages": "conversations", "tools": "tools"}},
        {
            "conversations": [
                said("human", "Q"),
                said("function_call", '{"name":"f","arguments":{"x":1}}'),
                said("observation", "2"),
                said("gpt", "A"),
            ],
            "tools": '[{"name": "f"}]',
        },
    ),
    "pairs": (
        {
            "formatting": "sharegpt",
            "ranking": True,
            "columns": {"messages": "conversations", "chosen": "good", "rejected": "bad"},
        },
        {
            "conversations": [said("human", "P"), said("gpt", THOUGHT + "B"), said("human", "Q")],
            "good": said("gpt", "A"),
            "bad": said("gpt", THOUGHT + "Z"),
        },
    ),
    "liked": ({"columns": {"prompt": "q", "response": "a", "kto_tag": "ok"}}, {"q": "Q", "a": "A", "ok": True}),
    "disliked": (
        {"formatting": "sharegpt", "columns": {"messages": "conversations", "kto_tag": "ok"}},
        {
            "conversations": [said("human", "P"), said("gpt", THOUGHT + "B"), said("human", "Q"), said("gpt", "A")],
            "ok": False,
        },
    ),
    "text": ({"columns": {"prompt": "body"}}, {"body": "Once", "title": "unread"}),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = stack.byte_tokenizer()
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    folder = tmp_path_factory.mktemp("model")
    stack.make_model(folder, vocab_size=len(tokenizer), max_position_embeddings=2048)
    tokenizer.save_pretrained(folder)
    return folder


def write_config(folder, model, copies=1, **settings):
    (folder / "data").mkdir()
    info = {name: {"file_name": f"{name}.json", **entry} for name, (entry, _) in DATA.items()}
    (folder / "data" / "dataset_info.json").write_text(json.dumps(info))
    for name, (_, row) in DATA.items():
        (folder / "data" / f"{name}.json").write_text(json.dumps([row] * copies))
    config = {"model_name_or_path": str(model), "finetuning_type": "lora", "disable_shuffling": True, **settings}
    (folder / "job.yaml").write_text(yaml.safe_dump(config))
    return folder / "job.yaml"


def shown(model, row):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    pieces = zip(map(tokenizer.decode, row["input_ids"]), row["labels"], strict=True)
    return "".join(piece if label == -100 else f"«{piece}»" for piece, label in pieces).replace("»«", "")


OPENING = headed("system", "S") + headed("user", "P")
EXPECTED = [
    (
        {"template": "qwen3_nothink", "dataset": "plain, tagged"},
        [headed("user", "Add\n2, 2") + replied("4"), headed("user", "Q") + replied("A")],
    ),
    (
        {"template": "qwen3", "dataset": "named"},
        [OPENING + replied(THOUGHT + "B") + headed("user", "Q") + replied(EMPTY + "A")],
    ),
    (
        {"template": "qwen3", "dataset": "named", "enable_thinking": False},
        [OPENING + replied("B", EMPTY) + headed("user", "Q") + replied("A", EMPTY)],
    ),
    (
        {"template": "qwen3", "dataset": "named", "mask_history": True},
        [OPENING + headed("assistant", "B") + headed("user", "Q") + replied(EMPTY + "A")],
    ),
    (
        {"template": "gemma", "dataset": "tagged", "default_system": "D"},
        ["<s><start_of_turn>user\nD\n\nQ<end_of_turn>\n<start_of_turn>model\n«A<end_of_turn>\n»"],
    ),
    ({"template": "qwen3", "dataset": "text", "stage": "pt"}, ["O«nce<|im_end|>»"]),
]


@pytest.mark.parametrize(("settings", "expected"), EXPECTED)
def test_rows_get_llamafactorys_tokens_and_labels(model, tmp_path, settings, expected):
    assert [shown(model, row) for row in preview(write_config(tmp_path, model, **settings))] == expected


def test_a_pair_keeps_only_its_last_reasoning(model, tmp_path):
    [pair] = preview(write_config(tmp_path, model, template="qwen3", dataset="pairs", stage="dpo"))
    prompt = headed("user", "P") + headed("assistant", "B") + headed("user", "Q")
    assert shown(model, pair["chosen"]) == prompt + replied(EMPTY + "A")
    assert shown(model, pair["rejected"]) == prompt + replied(THOUGHT + "Z")


def test_kto_scores_the_last_answer_by_its_tag(model, tmp_path):
    rows = preview(write_config(tmp_path, model, template="qwen3", dataset="liked, disliked", stage="kto"))
    last = headed("user", "Q") + replied(EMPTY + "A")
    assert [shown(model, row) for row in rows] == [last, headed("user", "P") + headed("assistant", "B") + last]
    assert [row["label"] for row in rows] == [True, False]


def test_tools_are_in_qwens_form_or_refused(model, tmp_path):
    config = write_config(tmp_path, model, template="qwen", dataset="tools")
    [text] = [shown(model, row) for row in preview(config)]
    assert '<tools>\n{"type": "function", "function": {"name": "f"}}\n</tools>' in text
    assert text.endswith(
        replied('<tool_call>\n{"name": "f", "arguments": {"x": 1}}\n</tool_call>')
        + headed("user", "<tool_response>\n2\n</tool_response>")
        + replied("A")
    )
    refused = peftrun("preview", config, "template=gemma", cwd=tmp_path, code=2)
    assert "template gemma without its tools" in only_error(refused)


def test_sft_trains_as_the_same_job_in_our_settings_and_dpo_goes_on_from_it(model, tmp_path):
    recipe = {"template": "qwen3_nothink", "dataset": "plain", "max_samples": 4, "quantization_bit": 4}
    recipe |= {"lora_rank": 4, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    config = write_config(tmp_path, model, copies=6, learning_rate=0.01, flash_attn="fa2", **recipe)
    run = train(config, tmp_path / "sft")
    assert "read as a LlamaFactory config for SFT" in run.result.stderr and "not used: flash_attn" in run.result.stderr

    rows = [{key: row[key] for key in ("input_ids", "labels")} for row in preview(config)]
    ours = {"adapter.rank": 4, "adapter.alpha": 8, "train.batch_size": 2, "train.epochs": 3, "train.warmup": 0}
    native = Job(tmp_path / "ours", model, rows, ours | {"train.schedule": "linear", "train.learning_rate": 0.01})
    expected = native.train()
    assert len(run.losses) == 6 and run.losses == pytest.approx(expected.losses, rel=1e-3)
    assert adapter_shapes(run.folder) == adapter_shapes(expected.folder)
    saved = transformers.AutoTokenizer.from_pretrained(run.folder)
    messages = [{"role": "user", "content": "Add\n2, 2"}, {"role": "assistant", "content": "4"}]
    assert saved.eos_token == "<|im_end|>" and saved.apply_chat_template(messages)["input_ids"] == rows[0]["input_ids"]

    tuned = train(config, tmp_path / "dpo", "stage=dpo", "dataset=pairs", f"adapter_name_or_path={run.folder}")
    assert tuned.losses[0] == pytest.approx(0.6931, abs=1e-3) and tuned.losses[-1] < 0.6
