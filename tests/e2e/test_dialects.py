"""Files in the styles of TRL, the alignment handbook and axolotl, run as they are."""

import dataclasses
import importlib
import json

import peft
import pytest
import python_stack as stack
import transformers
import yaml
from dialect_jobs import (
    PAIRS,
    TEMPLATE,
    adapter_shapes,
    answer,
    marked,
    preview,
    record_trainer,
    train,
    user,
    write_job,
)
from harness import only_error, peftrun, write_jsonl
from preferences import START_LOSS
from safetensors.torch import load_file


def native(config, *overrides, **options):
    return yaml.safe_load(peftrun("show-config", config, *overrides, cwd=config.parent, **options).stdout)


def run_trl_script(script, config, monkeypatch):
    """TRL's own parser and script."""
    module = importlib.import_module(f"trl.scripts.{script}")
    record = record_trainer(config.parent, monkeypatch)
    module.main(*module.make_parser().parse_args_and_config(["--config", str(config)]))
    return record


TRL_CASES = {
    "conversations": (
        "sft",
        [{"messages": [user(pair["prompt"]), answer(pair["chosen"])]} for pair in PAIRS[:14]],
        {"max_length": 36, "use_dora": True, "warmup_steps": 0.25, "weight_decay": 0.1},
    ),
    "completions as messages": (
        "sft",
        [{"prompt": [user(pair["prompt"])], "completion": [answer(pair["chosen"])]} for pair in PAIRS],
        {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.3}},
    ),
    "pairs as messages": (
        "dpo",
        [{side: [user(pair["prompt"]), answer(pair[side])] for side in ["chosen", "rejected"]} for pair in PAIRS],
        {"beta": 0.2, "lora_dropout": 0.1, "label_smoothing": 0.1, "lora_target_modules": "all-linear"},
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRL_CASES)
def test_a_trl_file_gives_trls_curve(chat_model, tmp_path, monkeypatch, name):
    script, rows, settings = TRL_CASES[name]
    common = {
        "model_name_or_path": chat_model,
        "dataset_name": tmp_path / "rows",
        "output_dir": tmp_path / "trl",
        "use_peft": True,
        "lora_dropout": 0,
        "learning_rate": 4e-3,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "train_sampling_strategy": "sequential",
        "bf16": False,
        "use_cpu": True,
        "logging_steps": 1,
        "disable_tqdm": True,
    }
    config = write_job(tmp_path, {**common, **settings}, train=rows)
    theirs = run_trl_script(script, config, monkeypatch)
    assert theirs.column("loss")[-1] < theirs.column("loss")[0] - 0.1

    # Two devices do the work of TRL's two accumulated batches.
    ours = train(
        config, tmp_path / "ours", f"adapter.init_from={theirs.start}", "gradient_accumulation_steps=1", ranks=2
    )
    assert ours.losses == pytest.approx(theirs.column("loss"), abs=2e-3)
    assert ours.column("learning_rate") == pytest.approx(theirs.column("learning_rate"))
    assert ours.result.stderr.count("not used: ") == 1

    fresh = train(config, tmp_path / "fresh", "max_steps=1")
    assert adapter_shapes(fresh.folder) == adapter_shapes(theirs.start)


@pytest.mark.parametrize("trainer", ["SFT", "DPO"])
def test_a_file_that_spells_out_every_default_of_trl_equals_a_bare_one(tmp_path, trainer):
    import trl

    classes = [getattr(trl, f"{trainer}Config"), trl.ModelConfig, trl.ScriptArguments, trl.DatasetMixtureConfig]
    fields = [field for kind in classes for field in dataclasses.fields(kind) if field.init]
    defaults = {
        field.name: field.default_factory() if field.default is dataclasses.MISSING else field.default
        for field in fields
    }
    needed = {"model_name_or_path": "m", "dataset_name": "d", "use_peft": True}
    objective = f"train.objective={trainer.lower()}"
    bare = native(write_job(tmp_path, needed), objective)
    bare["output"] |= {"report_to": [], "log_every": 10}  # Unless the file speaks of them, these stay ours.
    assert native(write_job(tmp_path, {**defaults, **needed}), objective) == bare


def zephyr_recipes(model, is_new):
    """The keys of the handbook's QLoRA pair, as it has them now or had them at first."""

    def data(kind, columns):
        splits = [f"train_{kind}", f"test_{kind}"]
        if not is_new:
            return {"dataset_mixer": {"rows": 1.0}, "dataset_splits": splits, "preprocessing_num_workers": 4}
        entry = {"id": "rows", "config": "default", "columns": columns, "weight": 1.0}
        mixture = {"datasets": [{**entry, "split": split} for split in splits], "test_split_size": 4, "seed": 0}
        return {"dataset_mixture": mixture, "dataset_num_proc": 4}

    strategy, length = ("eval_strategy", "max_length") if is_new else ("evaluation_strategy", "max_seq_length")
    both = {
        "torch_dtype": "bfloat16",
        "attn_implementation" if is_new else "use_flash_attention_2": "flash_attention_2" if is_new else True,
        "bf16": True,
        "load_in_4bit": True,
        "use_peft": True,
        "lora_dropout": 0.05,
        "lora_target_modules": [f"{name}_proj" for name in ["q", "k", "v", "o", "gate", "up", "down"]],
        "do_eval": True,
        "gradient_checkpointing": True,
        "gradient_checkpointing_kwargs": {"use_reentrant": False},
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 8,
        "lr_scheduler_type": "cosine",
        "warmup_ratio": 0.1,
        "num_train_epochs": 1,
        "save_strategy": "steps",
        "save_steps": 100,
        "save_total_limit": 1,
        "hub_model_id": "tiny",
        "push_to_hub": True,
        "log_level": "info",
        "logging_steps": 5,
        "seed": 42,
    }
    sft = {"model_name_or_path": model, "model_revision": "main", "lora_r": 16, "lora_alpha": 16, "max_steps": -1}
    sft |= {"chat_template": TEMPLATE, length: 64, strategy: "epoch", "learning_rate": 2e-3, "output_dir": "sft"}
    sft |= {"overwrite_output_dir": True, "hub_strategy": "every_save", "report_to": ["tensorboard"]}
    dpo = {"model_name_or_path": "sft", "lora_r": 24, "lora_alpha": 24, "beta": 0.01, "optim": "paged_adamw_32bit"}
    dpo |= {"max_length": 64, "max_prompt_length": 32, strategy: "steps", "eval_steps": 100, "learning_rate": 2e-3}
    return {**both, **data("sft", ["messages"]), **sft}, {**both, **data("prefs", ["chosen", "rejected"]), **dpo}


@pytest.mark.parametrize("is_new", [True, False], ids=["dataset_mixture", "dataset_mixer"])
def test_the_handbooks_pair_trains_dpo_on_the_sft_adapter(tiny_model, tmp_path, is_new):
    pairs = [
        {"prompt": pair["prompt"], **{side: [user(pair["prompt"]), answer(pair[side])] for side in list(pair)[1:]}}
        for pair in PAIRS
    ]
    chats = [{"prompt": pair["prompt"], "messages": pair["chosen"]} for pair in pairs]
    splits = {"train_sft": chats[:12], "test_sft": chats[12:], "train_prefs": pairs[:12], "test_prefs": pairs[12:]}
    sft_recipe, dpo_recipe = zephyr_recipes(tiny_model, is_new)
    sft_config = write_job(tmp_path, sft_recipe, "first.yaml")
    (tmp_path / "rows" / "data").mkdir()
    for split, rows in splits.items():
        write_jsonl(tmp_path / "rows" / "data" / f"{split}-00000-of-00001.jsonl", rows)

    sft = train(sft_config, tmp_path / "sft")
    assert sft.column("eval_loss")[-1] < sft.column("eval_loss")[0]
    assert sum(sft.column("tokens")) - sum(sft.column("target_tokens")) == 12  # All but each row's first.
    assert ("train.batch_size 4 " if is_new else "train.batch_tokens 256 ") in sft.result.stderr
    dpo = train(write_job(tmp_path, dpo_recipe, "second.yaml"), tmp_path / "dpo", ranks=2)
    assert dpo.losses[0] == pytest.approx(START_LOSS, abs=1e-5)
    assert dpo.column("eval_loss")[-1] < START_LOSS
    assert dpo.result.stderr.count("max_prompt_length") == dpo.result.stderr.count("runs as AdamW") == 1
    saved = json.loads((dpo.folder / "adapter_config.json").read_text())
    assert (saved["r"], saved["base_model_name_or_path"]) == (16 + 24, str(tiny_model))


def test_the_batch_of_the_first_start_stays_until_the_run_starts_afresh(tiny_model, tmp_path):
    settings = {"base_model": tiny_model, "adapter": "qlora", "load_in_4bit": True, "bf16": False}
    settings |= {"datasets": [{"path": "rows"}], "micro_batch_size": 1, "gradient_accumulation_steps": 2}
    config = write_job(tmp_path, {**settings, "sequence_len": 64}, train=stack.token_rows(12))
    # The native form has the batch of the ranks that printed it.
    printed = write_job(tmp_path, native(config, ranks=2), "native.yaml")
    whole = train(printed, tmp_path / "whole")
    assert len(whole.losses) == 3

    output = tmp_path / "output"
    train(config, output, "--stop-after", "1", ranks=2, code=75)
    assert "train.batch_size: 4 there, 6 here" in only_error(
        train(config, output, "gradient_accumulation_steps=3", code=2).result
    )
    train(config, output, "--stop-after", "1", "--overwrite", code=75)
    resumed = train(config, output)
    assert "train.batch_size 4 on 2 ranks; kept from the first launch" in resumed.result.stderr
    assert resumed.losses == pytest.approx(whole.losses, abs=1e-4)
    assert len(train(config, output, "--overwrite").losses) == 6


def axolotl_preview(model, folder, entries, **settings):
    """`entries` are (keys, row)."""
    datasets = [{"path": write_jsonl(folder / f"{i}.jsonl", [row]), **keys} for i, (keys, row) in enumerate(entries)]
    return preview(write_job(folder, {"base_model": model, "adapter": "lora", "datasets": datasets, **settings}))


def test_axolotls_prompt_formats(chat_model, tmp_path):
    own = {"system_prompt": "S ", "field_instruction": "the q", "field_output": "a"}
    own |= {"format": "{{{instruction}}}\n{input}\n", "no_input_format": " {instruction}\n"}
    spelled = {"field_messages": "talk", "message_property_mappings": {"role": "who", "content": "says"}}
    spelled |= {"type": "chat_template", "roles": {"user": ["me"], "assistant": ["it"]}}
    shared = {"field_messages": "conversations", "message_field_role": "from", "message_field_content": "value"}
    entries = [
        ({"type": "alpaca"}, {"instruction": "I", "input": "N", "output": 1.5}),
        ({"type": "gpteacher:chat"}, {"instruction": "I", "input": None, "response": "R"}),
        ({"type": "alpaca:phi"}, {"instruction": "I", "input": "", "output": "O"}),
        ({"type": own}, {"the q": "Q", "input": "N", "a": "A"}),
        ({"type": own}, {"the q": "Q", "system": "T", "a": "A"}),
        (spelled, {"talk": [{"who": "me", "says": "Q"}, {"who": "it", "says": "A"}]}),
        (
            {"type": "chat_template", "message_field_training": "train", **shared},
            {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A", "train": True}]},
        ),
        (
            {"type": "chat_template", "drop_system_message": True},
            {"conversations": [{"from": "system", "value": "S"}, user("Q"), {"from": "gpt", "value": "A"}]},
        ),
        ({"type": "completion", "field": "body"}, {"body": "abc"}),
    ]
    task = "Below is an instruction that describes a task"
    wish = "Write a response that appropriately completes the request."
    assert [marked(row) for row in axolotl_preview(chat_model, tmp_path, entries)] == [
        f"{task}, paired with an input that provides further context. {wish}\n\n"
        "### Instruction:\nI\n\n### Input:\nN\n\n### Response:\n|1.5</s>|",
        f"SYSTEM: {task}. {wish}\nUSER: I\nASSISTANT:|R</s>|",
        f"<|system|>\n{task}. {wish}<|end|>\n<|user|>\nI<|end|>\n<|assistant|>\n|O</s>|",
        "S {Q}\nN\n|A</s>|",
        "T Q\n|A</s>|",
        *["<user>\nQ</s>\n<assistant>\n|A</s>|\n"] * 3,
        "a|bc</s>|",
    ]


def test_axolotls_pair_formats(chat_model, tmp_path):
    own = {"field_prompt": "q", "field_chosen": "good", "prompt_format": "{system}[{prompt}]"}
    sides = {"chosen": [user("Q"), answer("A")], "rejected": [user("Q"), answer("B")]}
    entries = [
        ({"type": "chatml.intel"}, {"system": "S", "question": "Q", "chosen": "A", "rejected": "B"}),
        ({"type": "llama3.ultra"}, {"prompt": "Q", **sides}),
        ({"type": own}, {"q": "Q", "system": "S", "good": "A", "rejected": "B"}),
        (
            {"type": "chat_template.default", "field_messages": "talk"},
            {"talk": [user("Q")], "chosen": answer("A"), "rejected": answer("B")},
        ),
        ({"type": "chat_template.argilla_chat"}, sides),
    ]
    rows = axolotl_preview(chat_model, tmp_path, entries, rl="dpo")
    chosen = [
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n|A<|im_end|></s>|",
        "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n|A<|eot_id|></s>|",
        "S[Q]|A</s>|",
        *["<user>\nQ</s>\n<assistant>\n|A</s>|\n"] * 2,
    ]
    assert [marked(row["chosen"]) for row in rows] == chosen
    assert [marked(row["rejected"]) for row in rows] == [text.replace("|A", "|B") for text in chosen]


def test_axolotls_types_differ_in_what_they_make_of_a_system_field(chat_model, tmp_path):
    system, turns = {"role": "system", "content": "T"}, [user("Q"), answer("A")]
    chat, own = (
        {"type": "chat_template"},
        {"system_prompt": "P", "system_format": "", "no_input_format": "{instruction}"},
    )
    entries = [
        (chat, {"messages": turns}),
        ({**chat, "roles": {"user": ["me"]}}, {"messages": [{"role": "me", "content": "Q"}, answer("A")]}),
        ({**chat, "roles": {"user": ["me"]}}, {"messages": [system, *turns]}),
        ({**chat, "drop_system_message": True}, {"messages": turns}),
        ({**chat, "drop_system_message": True}, {"messages": [system, turns[0], system, turns[1]]}),
        ({"type": own}, {"instruction": "Q", "output": "A"}),
        ({"type": {**own, "system_format": None}}, {"system": None, "instruction": "Q", "output": "A"}),
        ({"type": "completion"}, {"text": "QA"}),
    ]
    rows = axolotl_preview(chat_model, tmp_path, [(keys, {"system": "S", **row}) for keys, row in entries])
    question, reply = "<user>\nQ</s>\n", "<assistant>\n|A</s>|\n"
    assert [marked(row) for row in rows] == [
        *[f"<system>\nS</s>\n{question}{reply}"] * 2,
        f"<system>\nT</s>\n{question}{reply}",
        f"{question}{reply}",
        f"{question}<system>\nT</s>\n{reply}",
        *["Q|A</s>|"] * 3,
    ]


def test_axolotls_chat_pairs_read_no_system_field_and_only_a_sides_last_message(chat_model, tmp_path):
    sides = {"system": "S", "chosen": [user("Q"), answer("A")], "rejected": [user("other"), answer("B")]}
    entries = [
        ({"type": "chat_template.default"}, {"messages": [user("Q")], **sides}),
        ({"type": "chat_template.default"}, {"messages": "Q", "system": "S", "chosen": "A", "rejected": "B"}),
        ({"type": "chat_template.argilla_chat"}, sides),
    ]
    rows = axolotl_preview(chat_model, tmp_path, entries, rl="dpo")
    assert len(rows) == len(entries)
    for side, text in [("chosen", "A"), ("rejected", "B")]:
        assert {marked(row[side]) for row in rows} == {f"<user>\nQ</s>\n<assistant>\n|{text}</s>|\n"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("alpaca", "<s>### Instruction:\nQ\n\n### Response:\n|A</s>|"),
        ("mistral_v1", "<s> [INST] Q [/INST]| A</s>|"),
        ("phi_3", "<s><|user|>\nQ<|end|>\n<|assistant|>\n|A<|end|>|\n"),
        ("tokenizer_default_fallback_chatml", "<user>\nQ</s>\n<assistant>\n|A</s>|\n"),
    ],
)
def test_axolotls_chat_templates(chat_model, tmp_path, name, expected):
    entries = [({"type": "chat_template"}, {"messages": [user("Q"), answer("A")]})]
    assert marked(axolotl_preview(chat_model, tmp_path, entries, chat_template=name)[0]) == expected


def cohere_turn(role, text):
    return f"<|START_OF_TURN_TOKEN|><|{role}_TOKEN|>{text}<|END_OF_TURN_TOKEN|>"


# As axolotl 0.21's templates of these names render the conversation below, but for Gemma 4's empty thought.
BASE_MODEL_CHATS = {
    "cohere": f"<s>{cohere_turn('SYSTEM', 'S')}{cohere_turn('USER', 'Q')}{cohere_turn('CHATBOT', '|A')}|",
    "falcon_h1": "<s><|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ <|im_end|>\n"
    "<|im_start|>assistant\n|A<|im_end|>|\n",
    "llama4": "<s><|header_start|>system<|header_end|>\n\nS<|eot|><|header_start|>user<|header_end|>\n\nQ <|eot|>"
    "<|header_start|>assistant<|header_end|>\n\n|A<|eot|>|",
    "gemma4": "<s><|turn>system\nS<turn|>\n<|turn>user\nQ<turn|>\n<|turn>model\n"
    "<|channel>thought\n<channel|>|A<turn|>|\n",
    "qwen3_5": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ <|im_end|>\n"
    "<|im_start|>assistant\n<think>\n|T\n</think>\n\nA<|im_end|>|\n",
}


@pytest.mark.parametrize("name", BASE_MODEL_CHATS)
def test_axolotls_chat_templates_for_a_model_without_one(tiny_model, tmp_path, name):
    thought = {"scratch": "T"} if name == "qwen3_5" else {}
    messages = [{"role": "system", "content": "S"}, user("Q "), answer("A") | thought]
    entries = [({"type": "chat_template", "field_thinking": "scratch"}, {"messages": messages})]
    assert marked(axolotl_preview(tiny_model, tmp_path, entries, chat_template=name)[0]) == BASE_MODEL_CHATS[name]


def test_a_system_message_opens_the_first_question_in_axolotls_mistral_templates(chat_model, tmp_path):
    entries = [({"type": "chat_template"}, {"messages": [{"role": "system", "content": "S"}, user("Q"), answer("A")]})]
    (row,) = axolotl_preview(chat_model, tmp_path, entries, chat_template="mistral_v1")
    assert marked(row) == "<s> [INST] S\n\nQ [/INST]| A</s>|"


def test_the_handbooks_first_form_adds_its_template_and_an_empty_system_message(tiny_model, tmp_path):
    settings = {"model_name_or_path": tiny_model, "use_peft": True, "dataset_mixer": {"rows": 1}}
    (row,) = preview(write_job(tmp_path, settings, train=[{"messages": [user("Q"), answer("A")]}]))
    assert marked(row) == "<||system|>\n</s>\n<|user|>\nQ</s>\n<|assistant|>\nA</s>\n|"


def test_trl_reads_the_text_of_alpaca_rows_and_a_missing_field_is_an_error(tiny_model, tmp_path):
    rows = [{"instruction": "I", "output": "O", "text": "abc"}, {"instruction": "I", "text": "de"}]
    settings = {"model_name_or_path": tiny_model, "use_peft": True, "dataset_name": "rows"}
    assert [marked(row) for row in preview(write_job(tmp_path, settings, train=rows))] == ["a|bc</s>|", "d|e</s>|"]
    settings = {"base_model": tiny_model, "adapter": "lora", "datasets": [{"path": "rows", "type": "alpaca"}]}
    message = only_error(peftrun("preview", write_job(tmp_path, settings), cwd=tmp_path, code=2))
    assert ".jsonl:2: compose.completion:1: 'output' is undefined" in message


def test_axolotls_layer_choices_and_a_models_own_router_loss(tmp_path):
    shape = transformers.MixtralConfig(**stack.TINY, num_local_experts=2, router_aux_loss_coef=0.02)
    model = stack.make_model(tmp_path / "model", config=shape)
    settings = {"base_model": model, "adapter": "lora", "datasets": [{"path": "rows"}], "max_steps": 1}
    settings |= {"model_config": {"output_router_logits": True}, "lora_target_linear": True}
    config = write_job(tmp_path, settings, train=stack.token_rows(2))

    def layers(name, *overrides):
        tensors = load_file(train(config, tmp_path / name, *overrides).folder / "adapter_model.safetensors")
        return {key.split(".lora_")[0] for key in tensors if ".lora_" in key}

    every = layers("every")
    assert {key.split(".")[-1] for key in every} == {"q_proj", "k_proj", "v_proj", "o_proj"}
    named = layers("named", "lora_target_modules=[lm_head, w1, w2, w3]") - every
    assert {key.split(".")[-1] for key in named} == {"lm_head", "w1", "w2", "w3"}
    some = layers("some", "peft_layers_to_transform=[0, 2]", "lora_target_modules=[lm_head]")
    assert some == {key for key in every if ".layers.1." not in key} | {"base_model.model.lm_head"}
    assert json.loads((tmp_path / "some" / "peftrun.json").read_text())["config"]["train"]["router_aux_loss"] == 0.02


def test_trls_all_linear_takes_the_routers_and_spares_saved_modules(tmp_path):
    model = stack.make_model(tmp_path / "model", config=transformers.MixtralConfig(**stack.TINY, num_local_experts=2))
    theirs = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(model), peft.LoraConfig(target_modules="all-linear")
    )
    assert any(".gate.lora_A" in name for name, _ in theirs.named_parameters())
    settings = {"model_name_or_path": model, "use_peft": True, "dataset_name": "rows", "max_steps": 1, "bf16": False}
    settings |= {"lora_target_modules": "all-linear", "lora_modules_to_save": ["o_proj"]}
    shapes = adapter_shapes(train(write_job(tmp_path, settings, train=stack.token_rows(2)), tmp_path / "out").folder)
    adapted = {key.split(".")[-3] for key in shapes if ".lora_" in key}
    assert adapted == {"q_proj", "k_proj", "v_proj", "w1", "w2", "w3", "gate"}


def test_a_null_max_length_of_trl_keeps_long_rows_whole(tiny_model, tmp_path):
    settings = {"model_name_or_path": tiny_model, "use_peft": True, "dataset_name": "rows", "max_length": None}
    (row,) = preview(write_job(tmp_path, settings, train=[{"text": "a" * 3000}]))
    assert len(row["input_ids"]) == 3001


def test_a_capped_warm_up_ends_early(job):
    settings = {"train.warmup": "100%", "train.max_warmup_steps": 2, "train.max_steps": 4, "train.schedule": "constant"}
    assert job.train(settings).column("learning_rate") == pytest.approx([0, 1e-4, 2e-4, 2e-4])
