"""Other tools' files for KTO, ORPO, SimPO, distillation and GRPO, through the real command."""

import dataclasses
import importlib
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import python_stack as stack
import yaml
from dialect_jobs import answer, marked, preview, train, user, write_job
from harness import only_error, peftrun

GUIDE = Path(__file__).parents[2] / "docs/switching.md"
REWARDS = """
def short(prompts, completions, completion_ids, limit, **others):
    print("judging", prompts[0][0]["content"])
    return [1 + float(len(completion_ids[0]) <= limit[0]) + len(set(completions[0][0]["content"]))]

async def silent(completions, **others):
    return [None for _ in completions]
"""


def save_server(folder):
    program = re.search(r"`serve_reward\.py`.*?```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    (folder / "serve_reward.py").write_text(program)
    (folder / "rewards.py").write_text(REWARDS)


def settings_of(folder, keys, *overrides):
    return yaml.safe_load(peftrun("show-config", write_job(folder, keys), *overrides, cwd=folder).stdout)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "objective", "needed"),
    [
        ("trl.KTOConfig", "kto", {}),
        ("trl.GRPOConfig", "grpo", {"reward_funcs": ["think_format_reward"]}),
        ("trl.DistillationConfig", "distill", {"teacher_model_name_or_path": "t"}),
        ("trl.experimental.gkd.GKDConfig", "distill", {"teacher_model_name_or_path": "t", "seq_kd": False}),
        ("trl.experimental.orpo.ORPOConfig", "orpo", {}),
        ("trl.experimental.cpo.CPOConfig", "simpo", {"loss_type": "simpo"}),
    ],
)
def test_a_file_that_spells_out_every_default_of_a_trainer_equals_a_bare_one(tmp_path, kind, objective, needed):
    module, name = kind.rsplit(".", 1)
    defaults = {
        field.name: field.default_factory() if field.default is dataclasses.MISSING else field.default
        for field in dataclasses.fields(getattr(importlib.import_module(module), name))
        if field.init
    }
    needed = {"model_name_or_path": "m", "dataset_name": "d", "use_peft": True, **needed}
    bare = settings_of(tmp_path, needed, f"train.objective={objective}")
    bare["output"] |= {"report_to": [], "log_every": 10}  # Unless the file speaks of them, these stay ours.
    told = [f"train.objective={objective}"] if objective == "orpo" else []  # The others' keys give them away.
    assert settings_of(tmp_path, {**defaults, **needed}, *told) == bare


def test_the_override_that_the_refusal_prints_trains_on_python_rewards(chat_model, tmp_path):
    save_server(tmp_path)
    keys = {
        "model_name_or_path": chat_model,
        "dataset_name": tmp_path / "rows",
        "use_peft": True,
        "bf16": False,
        "reward_funcs": ["rewards.short", "rewards.silent"],
        "reward_weights": [0.5, 3],
        "num_generations": 4,
        "max_completion_length": 6,
        "max_steps": 1,
    }
    config = write_job(tmp_path, keys, train=[{"prompt": [user(f"Q{i}")], "limit": 6} for i in range(5)])
    refusal = only_error(peftrun("show-config", config, code=2))
    override = shlex.split(refusal.split("and pass ")[1])[0].replace("[python,", f"[{sys.executable},")
    run = train(config, tmp_path / "out", override)
    assert "judging Q" in run.result.stderr
    assert run.column("target_tokens") == [8 * run.column("answer_tokens")[0]]  # TRL's batch, which is two groups.
    [short] = run.column("reward/short")
    assert short >= 2 and run.column("reward/silent") == [0]
    assert run.column("reward") == pytest.approx([0.5 * short])


def test_the_served_function_gets_a_text_prompts_answer_as_text(tmp_path):
    save_server(tmp_path)
    (tmp_path / "plain.py").write_text("def size(completions, **others): return [len(completions[0].upper())]")
    line = json.dumps({"prompt": "Q", "completion": "four", "completion_ids": [1]}) + "\n"
    command = [sys.executable, "serve_reward.py", "plain.size"]
    served = subprocess.run(command, input=2 * line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert served.stdout == "4.0\n4.0\n"


def test_our_regex_for_think_format_reward_agrees_with_it(tmp_path):
    from trl.rewards import think_format_reward

    keys = {"model_name_or_path": "m", "dataset_name": "d", "use_peft": True, "reward_funcs": ["think_format_reward"]}
    (scorer,) = settings_of(tmp_path, keys)["grpo"]["rewards"]
    texts = [
        "<think>\na\n</think>\nb",
        "<think></think>",
        "\n<think>a</think>",
        "<think>a",
        "<think>a</think>\n<think>",
    ]
    theirs = think_format_reward([[answer(text)] for text in texts])
    assert [float(bool(re.search(scorer["regex"], text))) for text in texts] == theirs == [1, 1, 0, 0, 0]


def test_gkds_temperature_acts_on_sampling_alone(chat_model, tmp_path):
    stack.make_model(tmp_path / "teacher", num_hidden_layers=1)
    keys = {"model_name_or_path": chat_model, "dataset_name": tmp_path / "rows", "use_peft": True, "bf16": False}
    keys |= {"teacher_model_name_or_path": tmp_path / "teacher", "max_new_tokens": 6, "max_steps": 1}
    rows = [{"messages": [user(f"Q{i}"), answer("A")]} for i in range(8)]
    config = write_job(tmp_path, keys, train=rows)
    cold = train(config, tmp_path / "cold", "temperature=0.001")
    greedy = train(config, tmp_path / "greedy", "temperature=1", "distill.top_k=1")
    assert 0 < cold.column("sampled_share")[0] < 1
    assert cold.losses == pytest.approx(greedy.losses) and cold.losses[0] > 0


def axolotl_rows(model, folder, method, entries, **keys):
    """`entries` are pairs of a type and a row."""
    for index, (_, row) in enumerate(entries):
        (folder / f"{index}.jsonl").write_text(json.dumps(row))
    datasets = [{"path": folder / f"{index}.jsonl", "type": kind} for index, (kind, _) in enumerate(entries)]
    return preview(
        write_job(folder, {"base_model": model, "adapter": "lora", "rl": method, "datasets": datasets, **keys})
    )


def chatml(**turns):
    return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns.items())


def test_axolotls_types_for_kto(chat_model, tmp_path):
    own = {"field_prompt": "q", "field_completion": "a", "field_label": "ok", "prompt_format": "[{prompt}] "}
    turns = [user("Q"), answer("A"), user("R"), answer("B")]
    entries = [
        ("chatml.intel", {"system": "S", "question": "Q", "completion": "A", "label": True}),
        ("chatml.argilla_chat", {"completion": turns, "label": False}),
        ("llama3.argilla", {"instruction": "Q", "completion": "A", "label": False}),
        (own, {"q": "Q", "a": "A", "ok": True}),
        (None, {"prompt": "Q", "completion": "A", "label": False, "system": "unread"}),
    ]
    rows = axolotl_rows(chat_model, tmp_path, "kto", entries, micro_batch_size=2)
    assert [row["label"] for row in rows] == [True, False, False, True, False]
    assert [marked(row) for row in rows] == [
        chatml(system="S", user="Q") + "<|im_start|>assistant\n|A<|im_end|></s>|",
        chatml(user="Q", assistant="A") + chatml(user="R") + "<|im_start|>assistant\n|B<|im_end|></s>|",
        "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n|A<|eot_id|></s>|",
        "[Q] |A</s>|",
        "Q|A</s>|",
    ]


def test_axolotls_type_for_orpo(chat_model, tmp_path):
    start = [user("Q"), answer("A"), user("R")]
    entries = [
        {"system": "S", "prompt": "P", "chosen": [user("Q"), answer("A")], "rejected": [user("Q"), answer("B")]},
        {"prompt": "Q", "chosen": [*start, answer("B")], "rejected": [*start, answer("C")]},
    ]
    rows = axolotl_rows(chat_model, tmp_path, "orpo", [("chat_template.argilla", row) for row in entries])
    assert [marked(row["rejected"]) for row in rows] == [
        "<system>\nS</s>\n<user>\nP</s>\n<assistant>\n|B</s>|\n",
        "<user>\nQ</s>\n<assistant>\nA</s>\n<user>\nR</s>\n<assistant>\n|C</s>|\n",
    ]


def test_axolotls_types_give_grpo_their_prompts(chat_model, tmp_path):
    entries = [
        (None, {"prompt": "P", "messages": [user("unread")], "system": "unread"}),
        (None, {"prompt": [user("Q")]}),
        ({"field_prompt": "question", "prompt_format": "{prompt}?"}, {"question": "Q"}),
        ("chat_template", {"messages": [user("Q")]}),
    ]
    rows = axolotl_rows(chat_model, tmp_path, "grpo", entries, trl={"reward_funcs": ["think_format_reward"]})
    asked = "<user>\nQ</s>\n<assistant>\n"
    assert [marked(row) for row in rows] == ["P", asked, "Q?", asked]
