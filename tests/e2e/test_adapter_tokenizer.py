"""An adapter's own tokenizer files over its base's: in a merge, in generate and under further training."""

import json
import shutil

import pytest
import python_stack as stack
import transformers
from harness import Job, contents, edit_json, hub_environment, only_error, peftrun
from mock_hub import MockHub

EOS, DONE, NEW = 257, 258, 259
CHAT = [{"role": "user", "content": "up?"}, {"role": "assistant", "content": "yes"}]
BASE_TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}<done>{% endfor %}"
OWN_TEMPLATE = "{% for m in messages %}={{ m.content }}{{ eos_token }}{% endfor %}"
PIECES = b"pieces"


def read(folder, name):
    return json.loads((folder / name).read_text())


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def merge(adapter, *flags, **options):
    peftrun("merge", adapter, "--output", adapter / "merged", *flags, **options)
    return adapter / "merged"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Like a base model of the older layout, whose template ends a turn with a token that is not its EOS."""
    folder = stack.make_model(tmp_path_factory.mktemp("base"), eos_token_id=EOS)
    tokenizer = stack.byte_tokenizer()
    tokenizer.add_tokens(["<done>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    by_id = {token.pop("id"): token for token in read(folder, "tokenizer.json")["added_tokens"]}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=by_id)
    write(folder, {"chat_template.jinja": BASE_TEMPLATE, "special_tokens_map.json": {"eos_token": "</s>"}})
    (folder / "tokenizer.model").write_bytes(PIECES)
    return folder


@pytest.fixture(scope="module")
def bare_adapter(base, tmp_path_factory):
    return stack.make_adapter(stack.load_base(base, "none"), tmp_path_factory.mktemp("adapter"))


@pytest.fixture
def adapter(bare_adapter, tmp_path):
    return shutil.copytree(bare_adapter, tmp_path / "adapter")


def test_a_merge_stops_at_the_end_of_a_turn_and_lists_new_tokens_beside_tokenizer_model(base, tmp_path):
    settings = {"output.merged": True, "tokenizer.add_tokens": ["<new>"]}
    merged = Job(tmp_path, base, [{"messages": CHAT}], settings).train().folder / "merged"
    assert transformers.GenerationConfig.from_pretrained(merged).eos_token_id == [EOS, DONE]
    assert transformers.AutoConfig.from_pretrained(merged).eos_token_id == [EOS, DONE]
    assert contents(merged)["tokenizer.model"] == PIECES
    assert read(merged, "added_tokens.json") == {"<s>": 256, "</s>": EOS, "<done>": DONE, "<new>": NEW}


PARTS = {
    "settings and template": {"tokenizer_config.json": {"eos_token": "<done>"}, "chat_template.jinja": OWN_TEMPLATE},
    "a slow tokenizer's files": {
        "tokenizer_config.json": {"chat_template": OWN_TEMPLATE, "eos_token": "</s>"},
        "special_tokens_map.json": {"eos_token": {"content": "<own>", "lstrip": False}},
        "added_tokens.json": {"<own>": NEW},
        "tokenizer.model": PIECES.decode(),
    },
}


@pytest.mark.parametrize(("name", "eos"), [("settings and template", DONE), ("a slow tokenizer's files", NEW)])
def test_an_adapters_template_and_eos_count_without_a_tokenizer_json(adapter, tmp_path, name, eos):
    write(adapter, PARTS[name])
    encode = stack.byte_tokenizer().encode
    expected = [*encode("=up?"), eos, *encode("=yes"), eos]
    result = peftrun("generate", adapter, "--prompt", "up?", "--max-tokens", 1, "--json")
    assert json.loads(result.stdout)["results"][0]["prompt_tokens"] == 5

    merged = merge(adapter)
    assert read(merged, "generation_config.json")["eos_token_id"] == [eos, EOS]
    on_top = Job(tmp_path, adapter, [{"messages": CHAT}]).train()
    assert on_top.column("tokens") == [len(expected)]
    for folder in [merged, on_top.folder]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        assert tokenizer.apply_chat_template(CHAT)["input_ids"] == expected
        # llama.cpp's converter looks up the settings' EOS in tokenizer.json.
        ids = {token["content"]: token["id"] for token in read(folder, "tokenizer.json")["added_tokens"]}
        for file in ["tokenizer_config.json", "special_tokens_map.json"]:
            assert ids[read(folder, file)["eos_token"]] == eos


def test_the_bases_other_files_come_from_the_hub_while_they_hold_the_adapters_vocabulary(base, adapter, tmp_path):
    published = shutil.copytree(base, tmp_path / "published")
    vocabulary = read(base, "tokenizer.json")["model"]["vocab"]
    write(published, {"vocab.json": vocabulary, "merges.txt": "#version: 0.2\n"})
    tokenizer = stack.byte_tokenizer()
    tokenizer.add_tokens(["<done>", "<new>"], special_tokens=True)
    tokenizer.save_pretrained(adapter)
    write(adapter, {"chat_template.jinja": BASE_TEMPLATE, "additional_chat_templates/brief.jinja": OWN_TEMPLATE})
    with MockHub() as hub:
        hub.publish_folder("org/base", published)
        hub.publish_folder("org/adapter", adapter)
        merged = tmp_path / "merged"
        peftrun("merge", "org/adapter", "--base", "org/base", "--output", merged, env=hub_environment(hub, tmp_path))
    old_files = ["tokenizer.model", "vocab.json", "merges.txt"]
    assert [contents(merged)[name] for name in old_files] == [contents(published)[name] for name in old_files]
    assert read(merged, "added_tokens.json")["<new>"] == NEW
    assert read(merged, "tokenizer_config.json")["added_tokens_decoder"][str(NEW)]["special"]
    loaded = transformers.AutoTokenizer.from_pretrained(merged)
    assert loaded.get_vocab() == tokenizer.get_vocab()
    assert loaded.chat_template == {"default": BASE_TEMPLATE, "brief": OWN_TEMPLATE}

    document = read(adapter, "tokenizer.json")
    document["model"]["vocab"] |= {"a": vocabulary["b"], "b": vocabulary["a"]}
    write(adapter, {"tokenizer.json": document, "generation_config.json": {"eos_token_id": [NEW]}})
    merged = merge(adapter, "--base", published)
    assert not set(old_files) & set(contents(merged))
    assert read(merged, "generation_config.json")["eos_token_id"] == [EOS, DONE, NEW]


def test_another_vocabulary_in_an_older_format_is_not_taken_for_the_bases(adapter):
    write(adapter, {"tokenizer.model": "other pieces"})
    assert "only an older format" in only_error(peftrun("generate", adapter, "--prompt", "a", code=2))
    files = contents(merge(adapter))
    assert files["tokenizer.model"] == b"other pieces" and "tokenizer.json" not in files
