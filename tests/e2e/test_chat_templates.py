"""The Jinja interpreter and the search for answers, against transformers.

The published templates are those that come with TRL. PEFTRUN_TEST_ALL_TEMPLATES=1 renders all, not the main ones.
"""

import datetime
import importlib.util
import json
import os
import re
import subprocess
from pathlib import Path

import jinja_cases
import pytest
from chat_cases import AGENT_CASES, CASES, OWN_TEMPLATES, turns
from transformers.utils import chat_template_utils

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
TODAY = datetime.datetime(2025, 3, 7)
PUBLISHED = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
FAMILIES = ["gemma", "gemma3", "llama3", "llama3_1", "llama3_2", "mistral", "mistral_v3", "phi3", "phi3_5", "phi4"]
FAMILIES += ["qwen2_5", "qwen3", "smollm2"]
# TRL's tags for these are in a template that differs from the published one, or in several blocks an answer.
REASONERS = ["cohere2", "gemma4", "gemma4_v5", "gptoss", "muse_glimmer", "olmo3_think", "qwen3_8", "qwen3_vl"]
RENDERED = [*FAMILIES, *REASONERS, "olmo3_instruct", "qwen3_5_think"]
if os.environ.get("PEFTRUN_TEST_ALL_TEMPLATES"):
    RENDERED = sorted(path.stem for path in PUBLISHED.glob("*.jinja") if not path.stem.endswith("_training"))


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", type("Clock", (), {"now": lambda: TODAY}))


def ours(template, cases):
    request = {"template": template, "arguments": TOKENS, "date": f"{TODAY:%Y-%m-%d}", "cases": cases}
    run = subprocess.run(["probe_chat"], input=json.dumps(request).encode(), capture_output=True, timeout=300)
    assert run.returncode == 0, run.stderr.decode()
    return json.loads(run.stdout)


def theirs(template, case):
    """The text and what the generation blocks wrote, or None for a case that the template refuses."""
    try:
        (text,), spans = chat_template_utils.render_jinja_template(
            [case["messages"]],
            chat_template=template,
            add_generation_prompt=case.get("add_generation_prompt", False),
            return_assistant_tokens_mask="answers" in case,
            **{**TOKENS, **case.get("variables", {})},
        )
    except Exception:  # A template can raise any of Python's errors.
        return None, None
    return text, [text[begin:end] for begin, end in spans[0]] if spans else None


def with_answers(case):
    return {**case, "answers": [i for i, turn in enumerate(case["messages"]) if turn["role"] == "assistant"]}


def assert_renders_alike(template):
    prompts = [{**case, "messages": case["messages"][:-1], "add_generation_prompt": True} for case in CASES.values()]
    cases = [*CASES.values(), *prompts]
    expected = [theirs(template, case)[0] for case in cases]
    replies = ours(template, cases)
    assert [reply.get("text") for reply in replies] == expected, replies
    assert any(expected)


def test_constructs_render_as_in_transformers():
    case = {"messages": turns("a"), "variables": jinja_cases.VARIABLES}
    for template in jinja_cases.TEMPLATES:
        assert ours(template, [case]) == [{"text": theirs(template, case)[0]}], template
    for template in jinja_cases.FAULTY:
        assert theirs(template, case)[0] is None, template
        assert ours("\n\n" + template, [case])[0].get("error", "").startswith("template:3: "), template


@pytest.mark.parametrize("name", OWN_TEMPLATES)
def test_own_template(name):
    form, template = OWN_TEMPLATES[name]
    assert_renders_alike(template)
    for case in (with_answers(CASES["system"]), with_answers(CASES["echoes"])):
        expected = [form.format(answer=case["messages"][i]["content"]) for i in case["answers"]]
        assert ours(template, [case])[0].get("answers") == expected


@pytest.mark.parametrize("name", RENDERED)
def test_published_template_renders_as_in_transformers(name):
    assert_renders_alike((PUBLISHED / f"{name}.jinja").read_text())


@pytest.mark.parametrize("name", FAMILIES)
def test_answers_are_found_where_trl_has_put_generation_tags(name):
    tagged = (PUBLISHED / f"{name}_training.jinja").read_text()
    untagged = re.sub(r"(\{%-?\s*(?:end)?)generation\b", r"\1with", tagged)
    cases = [with_answers(case) for case in CASES.values()]
    compared = 0
    for case, honoured, found in zip(cases, ours(tagged, cases), ours(untagged, cases), strict=True):
        text, expected = theirs(tagged, case)
        if text is None or "leaves out a tool call" in found.get("error", ""):
            continue
        assert (honoured["text"], honoured["answers"]) == (text, expected)
        # TRL's tags also hold what a model never writes: the line end, or Phi-3's EOS, after the end of a turn.
        expected = [answer.strip() for answer in expected if answer != TOKENS["eos_token"]]
        assert [answer.strip() for answer in found.get("answers", [])] == expected, found
        compared += 1
    assert compared >= 3


@pytest.mark.parametrize("name", REASONERS)
def test_reasoning_and_calls_are_found_where_trl_has_put_generation_tags(name):
    tagged = (PUBLISHED / f"{name}_training.jinja").read_text()
    cases = [with_answers(case) for case in (CASES["system"], CASES["tools"], *AGENT_CASES.values())]
    compared = 0
    for case, found in zip(cases, ours((PUBLISHED / f"{name}.jinja").read_text(), cases), strict=True):
        text, expected = theirs(tagged, case)
        if text is None or "leaves out a tool call" in found.get("error", ""):
            continue
        assert "".join(found.get("answers", [])).replace("\n", "") == "".join(expected).replace("\n", ""), found
        compared += 1
    assert compared >= 3


def test_qwen3_rewrites_earlier_turns():
    template = (PUBLISHED / "qwen3.jinja").read_text()
    names = ["thoughts", "thoughts off", "one turn", "tools"]
    replies = ours(template, [with_answers(CASES[name]) for name in names])
    assert not any("omitted" in reply for reply in replies)
    assert [reply["answers"] for reply in replies] == [
        ["One.<|im_end|>", "<think>\nAgain.\n</think>\n\nTwo.<|im_end|>"],
        ["One.<|im_end|>", "Two.<|im_end|>"],  # The prompt holds the empty thought.
        ["<think>\n\n</think>\n\nHi!<|im_end|>"],
        [
            '<tool_call>\n{"name": "weather", "arguments": {"town": "Łódź", "days": [0, 1]}}\n</tool_call><|im_end|>',
            "Yes, 21 °C.<|im_end|>",
            "<think>\n\n</think>\n\nWelcome<|im_end|>",
        ],
    ]


def test_cut_reasoning_is_told_from_the_history_that_a_template_rewrites():
    cases = [with_answers(CASES[name]) for name in ("thoughts", "reasoning", "spaces")]
    omitted = {}
    for name in ("deepseek_r1_distill", "gptoss", "qwen3"):
        replies = ours((PUBLISHED / f"{name}.jinja").read_text(), cases)
        omitted[name] = [[message for message, _ in reply.get("omitted", [])] for reply in replies]
    assert omitted == {"deepseek_r1_distill": [[1, 3], [1], []], "gptoss": [[]] * 3, "qwen3": [[]] * 3}
