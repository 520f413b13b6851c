"""Mistral's tekken.json, against transformers and, where it is installed, mistral-common."""

import base64
import json
import shutil
from pathlib import Path

import pytest
import python_stack as stack
import transformers
from chat_cases import AGENT_CASES, CASES, SYSTEM, answer, result, turns, with_tools
from harness import DEVICE, Job, hub_environment, peftrun
from mock_hub import MockHub
from test_tokenizer import corpus, probe
from tokenizer_styles import sample_texts
from transformers.integrations.mistral import convert_tekken_tokenizer

CONTROLS = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]"
CONTROLS += " [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT]"
CONTROLS += " [/SYSTEM_PROMPT] [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK] [MODEL_SETTINGS] [/MODEL_SETTINGS]"
# No merge leads to "quick", and the last lies beyond the model's vocabulary.
WORDS = [word.encode() for word in ["he", "th", " t", "the", " the", "ee", "eee", "é", "quick", "  ", "\n\n", "at"]]
SIZE = 30 + 256 + len(WORDS) - 1
TEXTS = ["the theeeee cat", "quick quickly\n\n  café", *sample_texts(0, 10)]
EFFORT = {"reasoning_effort": {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}}


def write_tekken(folder, version="v13", **changes):
    strings = [bytes([byte]) for byte in range(256)] + WORDS
    document = {
        "config": {
            "pattern": r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
            "default_vocab_size": SIZE,
            "default_num_special_tokens": 30,
            "version": version,
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(string).decode(), "token_str": None}
            for rank, string in enumerate(strings)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": token, "is_control": True} for rank, token in enumerate(CONTROLS.split())
        ],
        "model_settings_builder": EFFORT if version == "v15" else None,
    }
    (folder / "tekken.json").write_text(json.dumps(document | changes))
    return folder / "tekken.json"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = stack.make_model(tmp_path_factory.mktemp("weights"), vocab_size=SIZE, max_position_embeddings=2048)
    for file in folder.glob("tokenizer*"):
        file.unlink()
    return folder


@pytest.fixture
def model(weights, tmp_path):
    return shutil.copytree(weights, tmp_path / "model")


def previewed(model, cases):
    rows = [{"messages": case["messages"], **case.get("variables", {})} for case in cases]
    job = Job(model.parent, model, rows, {"data.shuffle": False})
    return json.loads(job.call("preview", flags=["--json", "--rows", "20"]).stdout)["rows"]


def encoded(folder, texts):
    return [reply["ids"] for reply in probe(folder, [{"text": text, "add_special_tokens": True} for text in texts])[1]]


@pytest.mark.parametrize("changes", [{}, {"version": "v3", "special_tokens": None}])
def test_ids_are_those_of_transformers_behind_a_bos(tmp_path, changes):
    converted = convert_tekken_tokenizer(str(write_tekken(tmp_path)), chat_template="")
    write_tekken(tmp_path, **changes)
    texts = [*TEXTS, "[INST]a[/INST]<SPECIAL_29>[TOOL_CONTENT]"]
    assert encoded(tmp_path, texts) == [[1, *converted.encode(text)] for text in texts]
    assert probe(tmp_path, [])[0] == {"size": SIZE, "bos": 1, "eos": 2}


TOOL = {"name": "f", "parameters": {}}
DECLARED = '[AVAILABLE_TOOLS][{"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}]'
DECLARED += "[/AVAILABLE_TOOLS]"
RULES = "[SYSTEM_PROMPT]Answer briefly.[/SYSTEM_PROMPT]"
LISTED = '[TOOL_CALLS][{"name": "weather", "arguments": {"town": "A"}, "id": "AAAAAAAAA"}]</s>'
NAMED = '[TOOL_CALLS]weather[ARGS]{"town": "A"}</s>'
BY_ID = "[TOOL_RESULTS]AAAAAAAAA[TOOL_CONTENT]Warm in A[/TOOL_RESULTS]"
PLAIN = "[TOOL_RESULTS]Warm in A[/TOOL_RESULTS]"
WRAPPED = '[TOOL_RESULTS]{"content": "Warm in A", "call_id": "AAAAAAAAA"}[/TOOL_RESULTS]'
SETTINGS = '[MODEL_SETTINGS]{"reasoning_effort": "none"}[/MODEL_SETTINGS]'
# What comes before the first question and before the second, the call, and its result.
FORMS = {
    "v3": ("[INST]", DECLARED + "[INST]Answer briefly.\n\n", LISTED, WRAPPED),
    "v7": (RULES + "[INST]", DECLARED + "[INST]", LISTED, BY_ID),
    "v11": (RULES + "[INST]", DECLARED + "[INST]", NAMED.replace("[ARGS]", "[CALL_ID]AAAAAAAAA[ARGS]"), BY_ID),
    "v13": (RULES + DECLARED + "[INST]", "[INST]", NAMED, PLAIN),
    "v15": (RULES + DECLARED + SETTINGS + "[INST]", "[INST]", NAMED, PLAIN),
}
CHAT = {
    "messages": [SYSTEM, *turns("a", "b ", "c"), answer(towns="A"), result("A"), answer("d")],
    "variables": {"tools": [{"type": "function", "function": TOOL}]},
}


@pytest.mark.parametrize("version", FORMS)
def test_each_version_has_its_chat_format(model, version):
    converted = convert_tekken_tokenizer(str(write_tekken(model, version)), chat_template="")
    first, second, call, returned = FORMS[version]
    [row] = previewed(model, [CHAT])
    assert converted.decode(row["input_ids"]) == f"<s>{first}a[/INST]b</s>{second}c[/INST]{call}{returned}d</s>"
    assert converted.decode([label for label in row["labels"] if label != -100]) == f"b</s>{call}d</s>"


def test_an_adapter_and_a_merge_of_a_hub_model_load_in_transformers(model, tmp_path):
    tekken = write_tekken(model).read_bytes()
    messages = [*turns("the"), answer("eee", "quick")]
    with MockHub() as hub:
        hub.publish_folder("org/tekken", model)
        job = Job(tmp_path, "org/tekken", [{"messages": messages}], {"output.merged": True})
        run = job.train(env=hub_environment(hub, tmp_path))
    for folder in (run.folder, run.folder / "merged"):
        assert (folder / "tekken.json").read_bytes() == tekken
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, mistral_format=False)
        assert [tokenizer.encode(text) for text in TEXTS] == encoded(model, TEXTS)
        rendered = tokenizer.apply_chat_template(messages, tokenize=False)
        assert rendered == "<s>[INST]the[/INST][THINK]quick[/THINK]eee</s>"


def write_rivals(model):
    """Another tokenizer and other templates, in each file that could hold them."""
    stack.byte_tokenizer().save_pretrained(model)
    template = "Be nice.{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    (model / "chat_template.jinja").write_text(template)
    (model / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    (model / "special_tokens_map.json").write_text(json.dumps({"eos_token": "</s>", "pad_token": "<other>"}))


@pytest.mark.parametrize("on_hub", [False, True])
def test_the_setting_overrules_the_other_files_from_training_to_a_merge(model, tmp_path, on_hub):
    write_tekken(model)
    [wanted] = previewed(model, [{"messages": turns("the", "eee")}])
    prompt = encoded(model, ["[INST]the[/INST]"])[0]
    write_rivals(model)
    with MockHub() as hub:
        hub.publish_folder("org/both", model)
        env = hub_environment(hub, tmp_path)
        job = Job(tmp_path, "org/both" if on_hub else model, [{"messages": turns("the", "eee")}])

        def ids(overrides):
            return json.loads(job.call("preview", overrides, ["--json"], env=env).stdout)["rows"][0]["input_ids"]

        assert ids({}) != wanted["input_ids"]
        for link in list(tmp_path.glob("**/snapshots/*/tekken.json")):  # As in a cache that transformers filled.
            link.unlink()
        assert ids({"tokenizer.tekken": True}) == wanted["input_ids"]
        run = job.train({"tokenizer.tekken": True, "output.merged": True}, env=env)
        for folder in (run.folder, run.folder / "merged"):
            assert ids({"model.path": folder}) == wanted["input_ids"]
            flags = [f"distributed.device={DEVICE}", "--prompt", "the", "--max-tokens", "1", "--json"]
            [written] = json.loads(peftrun("generate", folder, *flags, env=env).stdout)["results"]
            assert written["prompt_tokens"] == len(prompt)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, mistral_format=False)
            assert tokenizer.apply_chat_template(turns("the", "eee"))["input_ids"] == wanted["input_ids"]


@pytest.mark.parametrize("on_hub", [False, True])
def test_the_setting_needs_the_file(model, tmp_path, on_hub):
    write_rivals(model)
    with MockHub() as hub:
        hub.publish_folder("org/other", model)
        job = Job(tmp_path, "org/other" if on_hub else model, [{"messages": turns("a", "b")}])
        message = job.refusal({"tokenizer.tekken": True}, env=hub_environment(hub, tmp_path))
    assert "it has no tekken.json" in message and "tokenizer.tekken=false" in message


@pytest.mark.parametrize("setting", [{"tokenizer.add_tokens": ["<new>"]}, {"tokenizer.chat_template": "zephyr"}])
def test_a_tekken_file_that_would_overrule_the_settings_is_not_saved(model, tmp_path, setting):
    write_tekken(model)
    run = Job(tmp_path, model, [{"messages": turns("a", "b")}], setting).train()
    assert (run.folder / "tokenizer.json").exists() and not (run.folder / "tekken.json").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": "v99"}, "lacks the chat format of version v99"),
        ({"special_tokens": None}, "special_tokens: a file of this version must list them"),
        ({"vocab": [{"rank": rank, "token_bytes": "?"} for rank in range(SIZE)]}, "vocab[0].token_bytes"),
    ],
)
def test_what_cannot_be_read_is_named(model, tmp_path, changes, message):
    write_tekken(model, **changes)
    assert message in Job(tmp_path, model, [{"messages": turns("a", "b")}]).call("preview", code=2).stderr


def in_mistrals_form(message):
    thought = message.get("thinking")
    kept = {key: value for key, value in message.items() if key not in ("thinking", "reasoning_content")}
    parts = [{"type": "thinking", "thinking": thought}, {"type": "text", "text": message["content"]}]
    return {**kept, "content": parts} if thought else kept


@pytest.mark.parametrize("version", FORMS)
def test_chats_are_those_of_mistral_common(model, version):
    mistral = pytest.importorskip("mistral_common.tokens.tokenizers.mistral")
    request = pytest.importorskip("mistral_common.protocol.instruct.request").ChatCompletionRequest
    tokenizer = mistral.MistralTokenizer.from_file(write_tekken(model, version), mistral.ValidationMode.finetuning)
    cases = [CHAT, *(CASES[name] for name in ("system", "spaces", "tools")), AGENT_CASES["two rounds"]]
    cases.append(with_tools(*turns("Well?"), answer(towns="AB"), result("B"), result("A"), answer("Yes.")))
    cases += [AGENT_CASES["text and call"]] * (version != "v3")
    cases += [AGENT_CASES["two thoughts"], AGENT_CASES["thought and call"]] * (version in ("v13", "v15"))
    for case, row in zip(cases, previewed(model, cases), strict=True):
        asked = request(messages=list(map(in_mistrals_form, case["messages"])), **case.get("variables", {}))
        assert row["input_ids"] == tokenizer.encode_chat_completion(asked).tokens, case


@pytest.mark.parametrize("name", ["tekken_240718.json", "tekken_240911.json"])
def test_published_files_give_the_ids_of_mistral_common(tmp_path, name):
    published = Path(pytest.importorskip("mistral_common").__file__).parent / "data" / name
    tekken = pytest.importorskip("mistral_common.tokens.tokenizers.tekken").Tekkenizer.from_file(published)
    shutil.copy(published, tmp_path / "tekken.json")
    texts = [
        text for text in (*sample_texts(0, 500), *corpus()) if not any(token in text for token in CONTROLS.split())
    ]
    assert encoded(tmp_path, texts) == [tekken.encode(text, bos=True, eos=False) for text in texts]
