"""The native tokenizer against Hugging Face's: ids, offsets and decoded text.

PEFTRUN_TEST_CORPUS may name JSONL files, separated as in PATH, whose strings are then compared too.
"""

import functools
import itertools
import json
import os
import random
import subprocess
from pathlib import Path

import families
import huggingface_hub
import pytest
from tokenizer_styles import MARKER, STYLES, byte_level, sample_texts
from tokenizers import Regex, Tokenizer, decoders, models, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def probe(folder, requests):
    """Returns the tokenizer's summary and a reply to each request."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    run = subprocess.run(["probe_text", folder], input=lines.encode(), capture_output=True, timeout=300)
    assert run.returncode == 0, run.stderr.decode()
    summary, *replies = map(json.loads, run.stdout.splitlines())
    assert len(replies) == len(requests)
    return summary, replies


def from_file(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


@functools.cache
def corpus():
    paths = filter(None, os.environ.get("PEFTRUN_TEST_CORPUS", "").split(os.pathsep))
    return strings_in([json.loads(line) for path in paths for line in Path(path).read_bytes().splitlines() if line])


class Reference:
    """A Hugging Face tokenizer that leaves the white space in its offsets."""

    def __init__(self, backend):
        self.backend = Tokenizer.from_str(backend.to_str().replace('"trim_offsets":true', '"trim_offsets":false'))
        self.backend.encode_special_tokens = backend.encode_special_tokens
        document = json.loads(backend.to_str())
        normalizer = json.dumps(document["normalizer"])
        self.always_prepends = "Prepend" in normalizer
        self.may_join_characters = '"NF' in normalizer or '"Regex"' in normalizer
        self.special_ids = {token["id"] for token in document["added_tokens"] if token["special"]}
        self.space = MARKER
        self.missing_bytes = set()
        if "ByteLevel" in json.dumps(document["pre_tokenizer"]):
            self.space = "Ġ"
            self.missing_bytes = set(pre.ByteLevel.alphabet()) - document["model"]["vocab"].keys()

    def assert_same_text(self, reply, ids):
        # skip_special_tokens itself misses special tokens that the normalizer changes.
        plain_ids = [token for token in ids if token not in self.special_ids]
        assert reply["text"] == self.backend.decode(ids, skip_special_tokens=False), ids
        assert reply["plain_text"] == self.backend.decode(plain_ids, skip_special_tokens=False), ids

    def offsets(self, text, encoding):
        """In bytes, with no span for a space that is put before the text."""
        starts = range(len(text) + 1)
        if not text.isascii():
            starts = [0, *itertools.accumulate(len(letter.encode()) for letter in text)]
        offsets = [[starts[begin], starts[end]] for begin, end in encoding.offsets]
        first = next((i for i, (_, end) in enumerate(offsets) if end > 0), None)
        if first is not None and offsets[first][0] == 0:
            token = self.backend.id_to_token(encoding.ids[first])
            is_own = text.startswith((" ", token) if token == MARKER else " ") and not self.always_prepends
            if token == self.space and not is_own:
                offsets[first] = [0, 0]
        return offsets

    def loses_track(self, text):
        """Whether its offsets may miss bytes: they skip joined characters, and shift after dropped ones."""
        if self.may_join_characters and self.backend.normalizer.normalize_str(text) != text:
            return True
        if not self.missing_bytes:
            return False
        words = self.backend.pre_tokenizer.pre_tokenize_str(text)
        return any(not self.missing_bytes.isdisjoint(word) for word, _ in words)


def assert_orderly(text, offsets):
    spans = [span for span in offsets if span != [0, 0]]
    assert all(before[0] <= after[0] and before[1] <= after[1] for before, after in itertools.pairwise(spans))
    boundaries = {0, *itertools.accumulate(len(letter.encode()) for letter in text)}
    assert all(begin <= end and {begin, end} <= boundaries for begin, end in spans)


def assert_same_encodings(folder, reference, texts):
    requests = [{"text": text, "add_special_tokens": i % 3 != 1} for i, text in enumerate(texts)]
    for request, reply in zip(requests, probe(folder, requests)[1], strict=True):
        text = request["text"]
        expected = reference.backend.encode(text, add_special_tokens=request["add_special_tokens"])
        assert reply["ids"] == expected.ids, ascii(text)
        reference.assert_same_text(reply, expected.ids)
        offsets = reference.offsets(text, expected)
        if reply["offsets"] != offsets and reference.loses_track(text):
            assert_orderly(text, reply["offsets"])
        else:
            assert reply["offsets"] == offsets, ascii(text)


def assert_same_tokenizer(folder, auto, backend):
    """Also decodes ids that no text gives: cut-off characters, and ids beyond the vocabulary."""
    rng = random.Random(2)
    size = max(auto.get_vocab().values()) + 1
    draws = [[rng.randrange(rng.choice([300, size + 20])) for _ in range(rng.randint(0, 8))] for _ in range(300)]
    summary, replies = probe(folder, [{"ids": ids} for ids in draws])
    assert summary == {"size": size, "bos": auto.bos_token_id, "eos": auto.eos_token_id}
    reference = Reference(backend)
    for ids, reply in zip(draws, replies, strict=True):
        assert reply["text"] == auto.decode(ids), ids
        reference.assert_same_text(reply, ids)
    assert_same_encodings(folder, reference, sample_texts(seed=1, count=400) + corpus())


@pytest.mark.parametrize("name", STYLES)
def test_trained_tokenizer_equals_auto_tokenizer(name, tmp_path):
    auto = AutoTokenizer.from_pretrained(STYLES[name].save(tmp_path))
    assert_same_tokenizer(tmp_path, auto, auto.backend_tokenizer)


# The class and the file disagree on a space before the text.
AT_ODDS = [STYLES["llama2"], byte_level(pre_tokenizer=pre.ByteLevel(), settings={"tokenizer_class": "GPT2Tokenizer"})]


@pytest.mark.parametrize("style", AT_ODDS)
def test_each_family_keeps_or_overrules_the_named_class_as_transformers_does(style, tmp_path):
    style.save(tmp_path)
    texts = ["hello<s>world", " a b"]
    for family in families.FAMILIES:
        (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
        auto = AutoTokenizer.from_pretrained(tmp_path)
        if type(auto).__name__ not in ("TokenizersBackend", style.settings["tokenizer_class"]):
            continue  # Qwen's own class, which no such file is published for.
        replies = probe(tmp_path, [{"text": text, "add_special_tokens": True} for text in texts])[1]
        assert [reply["ids"] for reply in replies] == auto(texts).input_ids, family


def download(model):
    """File by file, since some mirrors cannot list a commit."""
    try:
        for name in ["tokenizer.json", "tokenizer_config.json", "config.json"]:
            file = huggingface_hub.hf_hub_download(model, name)
        return Path(file).parent
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")


def test_gpt2_equals_auto_tokenizer():
    folder = download(GPT2)
    auto = AutoTokenizer.from_pretrained(folder)
    assert_same_tokenizer(folder, auto, auto.backend_tokenizer)


def test_smollm2_equals_its_file():
    """AutoTokenizer drops the file's Digits step, with which the model was trained; peftrun keeps it."""
    folder = download(SMOLLM2)
    assert_same_tokenizer(folder, AutoTokenizer.from_pretrained(folder), from_file(folder))


def test_the_comparison_notices_another_tokenizer(tmp_path):
    STYLES["llama2_legacy"].save(tmp_path)
    with pytest.raises(AssertionError):
        assert_same_encodings(tmp_path, Reference(from_file(tmp_path)), [" the"])


@functools.cache
def unsplit_document():
    """Its merges cross every kind of boundary, so a split in the wrong place changes the ids."""
    return json.dumps(byte_level().train())


def assert_same_split(folder, pre_tokenizer):
    backend = Tokenizer.from_str(unsplit_document())
    backend.pre_tokenizer = pre.Sequence([pre_tokenizer, backend.pre_tokenizer])
    backend.save(str(folder / "tokenizer.json"))
    assert_same_encodings(folder, Reference(backend), sample_texts(seed=3, count=60))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_split_behaviors(behavior, invert, tmp_path):
    for pattern in [" ", "", Regex(r"\s|e"), Regex(r"[a-h]*")]:
        assert_same_split(tmp_path, pre.Split(pattern, behavior, invert))


@pytest.mark.parametrize(
    "expression",
    [
        r"\b",
        r"^.|.$",
        r"(?i)ſ|k|THE",
        r"\h+|\v",
        r"\u00e9|\x41|\x{1F600}",
        r" ?[^(\s|[.,!?。])]+",
        r"e{,2}\W",
    ],
)
def test_regular_expression_dialect(expression, tmp_path):
    assert_same_split(tmp_path, pre.Split(Regex(expression), "isolated"))


def test_white_space_split(tmp_path):
    assert_same_split(tmp_path, pre.WhitespaceSplit())


def every_character(before="", after=""):
    """All of the first two planes, where classes and normal forms vary, and samples of the rest."""
    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x110000, 61), *range(0x2F800, 0x2FA20)]
    letters = [before + chr(code) + after for code in codes]
    return ["".join(letters[i : i + 2000]) for i in range(0, len(letters), 2000)]


def assert_same_survivors(folder, texts, normalizer=None, pre_tokenizer=None):
    """Compares what is left of each text, through a tokenizer that only spells out bytes."""
    backend = Tokenizer(models.BPE({letter: i for i, letter in enumerate(pre.ByteLevel.alphabet())}, []))
    backend.normalizer = normalizer
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre.Sequence([pre_tokenizer, spell]) if pre_tokenizer else spell
    backend.decoder = decoders.ByteLevel()
    backend.save(str(folder / "tokenizer.json"))
    _, replies = probe(folder, [{"text": text, "add_special_tokens": False} for text in texts])
    for text, reply in zip(texts, replies, strict=True):
        expected = normalizer.normalize_str(text) if normalizer else text
        if pre_tokenizer:
            expected = "".join(word for word, _ in pre_tokenizer.pre_tokenize_str(expected))
        assert list(map(ord, reply["text"])) == list(map(ord, expected))


@pytest.mark.parametrize("expression", [r"\p{L}", r"\p{N}|\s", r"\w", r"[\w]", r"\p{P}|\d|\p{Han}", r"\p{M}|\p{Lu}"])
def test_character_classes(expression, tmp_path):
    assert_same_survivors(tmp_path, every_character(), pre_tokenizer=pre.Split(Regex(expression), "removed"))


def test_punctuation(tmp_path):
    assert_same_survivors(tmp_path, every_character(), pre_tokenizer=pre.Punctuation("removed"))


@pytest.mark.parametrize("name", ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"])
def test_normalizer_on_every_character(name, tmp_path):
    # Between the marks of the highest and the lowest class, any other mark has to move.
    texts = every_character("\u0345", "\u0334") if name == "NFD" else every_character()
    assert_same_survivors(tmp_path, texts, normalizer=getattr(normalizers, name)())


def test_long_unsplit_text(tmp_path):
    STYLES["llama2_file"].save(tmp_path)
    text = "there then the apples " * 10_000 + "a" * 50_000
    assert_same_encodings(tmp_path, Reference(from_file(tmp_path)), [text])
