"""axolotl itself and peftrun, on the same files. scripts/test-axolotl installs it; elsewhere these are skipped."""

import pytest
import python_stack as stack
from dialect_jobs import PAIRS, adapter_shapes, answer, preview, record_trainer, train, user, write_job
from harness import write_jsonl

pytest.importorskip("axolotl", reason="scripts/test-axolotl runs these")
pytestmark = pytest.mark.filterwarnings("ignore")

COMMON = {
    "adapter": "lora",
    "lora_r": 4,
    "lora_alpha": 8,
    "lora_target_linear": True,
    "learning_rate": 4e-3,
    "micro_batch_size": 4,
    "curriculum_sampling": True,
    "bf16": False,
    "logging_steps": 1,
    "dataset_num_proc": 1,
    "dataloader_num_workers": 0,
    "lora_mlp_kernel": False,  # Its fused kernels need a GPU.
}


def write_case(model, folder, entry, rows, settings):
    datasets = [{"path": write_jsonl(folder / "rows.jsonl", rows), **entry}]
    places = {"base_model": model, "output_dir": folder / "theirs", "dataset_prepared_path": folder / "prepared"}
    return write_job(folder, {**COMMON, **places, "datasets": datasets, **settings})


def run_axolotl(config, monkeypatch):
    from axolotl.cli.args import TrainerCliArgs
    from axolotl.cli.config import load_cfg
    from axolotl.cli.train import do_train

    record = record_trainer(config.parent, monkeypatch)
    do_train(load_cfg(str(config)), TrainerCliArgs())
    return record


def spelled(role, text):
    return {"who": role, "says": text}


OWN = {"system_prompt": "S ", "field_instruction": "q", "field_output": "a"}
OWN |= {"format": "{instruction}\n{input}\n", "no_input_format": " {instruction}\n"}
ALPACA = [{"instruction": "I", "input": given, "output": "O", "response": "R"} for given in ["N", ""]]
TURNS = [user("Q"), answer("A"), user("R"), answer("B")]
CHATS = [{"messages": TURNS[:2]}, {"messages": TURNS}]
SYSTEM_CHATS = [{"messages": [{"role": "system", "content": "S"}, *TURNS]}]
CHAT = {"type": "chat_template"}
RESPELLED = {**CHAT, "field_messages": "talk", "message_property_mappings": {"role": "who", "content": "says"}}
SHAREGPT = {**CHAT, "field_messages": "conversations", "message_field_role": "from", "message_field_content": "value"}
TEMPLATES = [
    "chatml",
    "llama3",
    "gemma",
    "alpaca",
    "phi_3",
    "phi_35",
    "mistral_v1",
    "mistral_v2v3",
    "mistral_v3_tekken",
]
# In the others axolotl refuses or drops a system message.
WITH_SYSTEM = [name for name in TEMPLATES if name not in ["gemma", "mistral_v2v3", "mistral_v3_tekken"]]
# What closes an answer, where that is not </s>. axolotl trains on it only if it is the EOS.
ENDS = {
    "chatml": "<|im_end|>",
    "llama3": "<|eot_id|>",
    "gemma": "<end_of_turn>",
    "phi_3": "<|end|>",
    "phi_35": "<|end|>",
}
EMBEDDINGS = ["embed_tokens", "lm_head"]


def template_settings(name):
    new_end = {"special_tokens": {"eos_token": ENDS[name]}, "lora_modules_to_save": EMBEDDINGS} if name in ENDS else {}
    return {"chat_template": name, **new_end}


SFT_ROWS = {
    **{
        name: ({"type": name}, ALPACA, {})
        for name in ["alpaca", "alpaca:chat", "alpaca:chatml", "alpaca:phi", "gpteacher", "gpteacher:chat"]
    },
    "alpaca beside a template": ({"type": "alpaca"}, ALPACA, {"chat_template": "chatml"}),
    "oasst": ({"type": "oasst"}, [{"INSTRUCTION": "I", "RESPONSE": "R"}], {}),
    "own format": ({"type": OWN}, [{"q": "Q", "input": given, "a": "A"} for given in ["N", ""]], {}),
    "own fields": (
        {"type": {"field_instruction": "q", "field_output": "a"}},
        [{"q": "Q", "input": given, "a": "A"} for given in ["N", ""]],
        {},
    ),
    "own system": ({"type": OWN}, [{"q": "Q", "system": "T", "a": "A"}], {}),
    "inputs too": ({"type": "alpaca"}, ALPACA, {"train_on_inputs": True}),
    "too long": ({"type": "alpaca"}, ALPACA, {"sequence_len": 160}),
    "completion": ({"type": "completion", "field": "body"}, [{"body": "abc"}], {}),
    "chat": (CHAT, CHATS + SYSTEM_CHATS, {}),
    "chat with inputs": (CHAT, CHATS, {"train_on_inputs": True}),
    "no system": ({**CHAT, "drop_system_message": True}, SYSTEM_CHATS, {}),
    "system field": (CHAT, [{"system": "S", **CHATS[0]}], {}),
    "system field, dropped": ({**CHAT, "drop_system_message": True}, [{"system": "S", **CHATS[0]}], {}),
    "respelled": (
        {**RESPELLED, "roles": {"user": ["me"], "assistant": ["it"]}},
        [{"talk": [spelled("me", "Q"), spelled("it", "A")]}],
        {},
    ),
    "sharegpt": (SHAREGPT, [{"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}], {}),
    **{f"template {name}": (CHAT, CHATS, template_settings(name)) for name in TEMPLATES},
    **{f"system in {name}": (CHAT, SYSTEM_CHATS, template_settings(name)) for name in WITH_SYSTEM},
}
SIDES = {"chosen": [user("Q"), answer("A")], "rejected": [user("Q"), answer("B")]}
PLAIN = {"system": "S", "chosen": "A", "rejected": "B"}
MARKED_UP = {
    "default": {"instruction": "Q", "chosen_response": "A", "rejected_response": "B"},
    "argilla_chat": SIDES,
    "icr": {**PLAIN, "input": "Q"},
    "intel": {**PLAIN, "question": "Q"},
    "prompt_pairs": {**PLAIN, "prompt": "Q"},
    "ultra": {"prompt": "Q", **SIDES},
}
DPO_ROWS = {
    **{f"chatml.{kind}": ({"type": f"chatml.{kind}"}, [row], {}) for kind, row in MARKED_UP.items()},
    **{f"llama3.{kind}": ({"type": f"llama3.{kind}"}, [row], {}) for kind, row in MARKED_UP.items()},
    "markup that ends in EOS": ({"type": "chatml.intel"}, [MARKED_UP["intel"]], template_settings("chatml")),
    "as it is": ({}, [{**PLAIN, "prompt": "Q"}], {}),
    "own format": (
        {
            "type": {
                "field_prompt": "q",
                "field_chosen": "chosen",
                "field_rejected": "rejected",
                "field_system": "system",
                "prompt_format": "{system}[{prompt}]",
            }
        },
        [{**PLAIN, "q": "Q"}],
        {},
    ),
    "chat": (
        {"type": "chat_template.default", "field_messages": "talk"},
        [{"system": "S", "talk": TURNS[:3], "chosen": answer("A"), "rejected": answer("B")}],
        {},
    ),
    "argilla_chat": ({"type": "chat_template.argilla_chat"}, [SIDES], {}),
}


def targets(ids, labels):
    """All that a loss depends on. No tool scores a row's first token."""
    end = max(i for i, label in enumerate(labels) if label != -100) + 1
    return tuple(ids[:end]), tuple(labels[1:end])


def without_space_targets(row):
    (space,) = stack.byte_tokenizer().encode(" ")
    return {**row, "labels": [-100 if label == space else label for label in row["labels"]]}


def answer_targets(prompt, ids):
    return targets(prompt + ids, [-100] * len(prompt) + ids)


@pytest.mark.parametrize("name", SFT_ROWS)
def test_rows_have_axolotls_tokens_and_targets(chat_model, tmp_path, monkeypatch, name):
    entry, rows, settings = SFT_ROWS[name]
    config = write_case(chat_model, tmp_path, entry, rows * 4, {**settings, "max_steps": 1})
    ours, theirs = preview(config), run_axolotl(config, monkeypatch).rows
    if settings.get("chat_template") in ["mistral_v1", "mistral_v2v3"]:
        # The space that they put before an answer is a token of its own here, and a target of ours alone.
        ours = [without_space_targets(row) for row in ours]
    assert {targets(row["input_ids"], row["labels"]) for row in ours} == {
        targets(row["input_ids"], row["labels"]) for row in theirs
    }


@pytest.mark.parametrize("name", DPO_ROWS)
def test_pairs_have_axolotls_tokens_and_targets(chat_model, tmp_path, monkeypatch, name):
    entry, rows, settings = DPO_ROWS[name]
    config = write_case(chat_model, tmp_path, entry, rows * 4, {**settings, "max_steps": 1, "rl": "dpo"})
    ours, theirs = preview(config)[0], run_axolotl(config, monkeypatch).rows[0]
    for side in ["chosen", "rejected"]:
        expected = answer_targets(theirs["prompt_ids"], theirs[f"{side}_ids"])
        assert targets(ours[side]["input_ids"], ours[side]["labels"]) == expected


# These keep clear of what docs/switching.md lists as different: an epoch is whole steps, as is the warm-up, and
# micro-batches that are accumulated have equally many targets. axolotl always shuffles pairs, so a step takes them all.
INSTRUCTIONS = [{"instruction": pair["prompt"], "input": "", "output": pair["chosen"]} for pair in PAIRS]
CONVERSATIONS = [{"messages": [user(pair["prompt"]), answer(pair["chosen"])]} for pair in PAIRS]
EVEN = [{"messages": [user(pair["prompt"]), answer(pair["chosen"].ljust(6)[:6])]} for pair in PAIRS]
SHORT = {"num_epochs": 3, "warmup_steps": 3}
DPO = {"rl": "dpo", "gradient_accumulation_steps": 4, "num_epochs": 8, "warmup_steps": 2}
CURVES = {
    "defaults": ({"type": "alpaca"}, INSTRUCTIONS, {"num_epochs": 25, "learning_rate": 5e-4}),
    "dora": (CHAT, CONVERSATIONS, {**SHORT, "peft_use_dora": True, "weight_decay": 0.1, "cosine_min_lr_ratio": 0.2}),
    "rslora and lora+": (
        CHAT,
        CONVERSATIONS,
        {**SHORT, "peft_use_rslora": True, "loraplus_lr_ratio": 2, "lr_scheduler": "linear", "max_steps": 10},
    ),
    "inputs too": (CHAT, CONVERSATIONS, {"train_on_inputs": True, "num_epochs": 3, "warmup_ratio": 0.25}),
    "accumulation": (CHAT, EVEN, {**SHORT, "micro_batch_size": 2, "gradient_accumulation_steps": 2}),
    "dpo": ({"type": "chatml.prompt_pairs"}, PAIRS, {**DPO, "rl_beta": 0.2, "dpo_label_smoothing": 0.2}),
    "ipo": ({"type": "chatml.prompt_pairs"}, PAIRS, {**DPO, "rl": "ipo", "rl_beta": 0.5}),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_file_gives_axolotls_curve(chat_model, tmp_path, monkeypatch, name):
    config = write_case(chat_model, tmp_path, *CURVES[name])
    theirs = run_axolotl(config, monkeypatch)
    assert theirs.column("loss")[-1] < theirs.column("loss")[0] - 0.05
    ours = train(config, tmp_path / "ours", f"adapter.init_from={theirs.start}")
    assert ours.column("learning_rate") == pytest.approx(theirs.column("learning_rate"))
    assert ours.losses == pytest.approx(theirs.column("loss"), abs=2e-3)
    assert adapter_shapes(train(config, tmp_path / "fresh", "max_steps=1").folder) == adapter_shapes(theirs.start)
