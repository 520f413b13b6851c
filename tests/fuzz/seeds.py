"""Usage: seeds.py TARGET FOLDER. Fills the folder with valid inputs, and FOLDER.dict with the words that they use."""

import gzip
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]


def safetensors() -> Iterator[bytes]:
    for dtype, size in {"F64": 8, "F32": 4, "BF16": 2, "I8": 1, "BOOL": 1, "F8_E4M3": 1}.items():
        header = {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": dtype, "shape": [3, 2], "data_offsets": [0, 6 * size]},
            "b": {"dtype": "U8", "shape": [], "data_offsets": [48, 49]},
            "c": {"dtype": "F16", "shape": [0, 2**31, 2**20], "data_offsets": [49, 49]},
        }
        yield json.dumps(header).encode() + bytes(50)


def pickle() -> Iterator[bytes]:
    import torch

    values = torch.arange(12.0).view(3, 4)
    state = {"a": values.t(), "b": torch.nn.Parameter(values[1:]), "c": torch.tensor(1), "d": values[:0].half()}
    for is_zip in [True, False]:
        for protocol in [2, 4]:
            for saved in [state, torch.nn.Linear(1, 2).state_dict()]:
                file = io.BytesIO()
                torch.save(saved, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
                yield file.getvalue()


def tokenizer() -> Iterator[bytes]:
    def steps(*names: str) -> list[dict[str, object]]:
        return [{"type": name} for name in names]

    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}
    pattern = {"Regex": r"(?i:'s)|[^\r\n\p{L}\w]?\p{^Han}+|\d{1,3}|\s+(?!\S)|\b\x41|[a[\u0062-c]]"}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 1}
    pipelines = [
        (steps("NFC"), [split, *steps("ByteLevel")], steps("ByteLevel")),
        ([{"type": "Prepend", "prepend": "▁"}, replace], [], [replace, *steps("ByteFallback", "Fuse"), strip]),
        (steps("NFKD", "Lowercase", "Strip"), [*steps("Digits", "Punctuation"), metaspace], [metaspace]),
        ([{**replace, "pattern": {"Regex": "a*|^"}, "content": ""}], steps("Whitespace", "WhitespaceSplit"), []),
    ]
    tokens = ["?", "a", "b", "ab", "▁", "Ġ", "<0xC3>", "<0xA9>"]
    model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": ["a b", ["a", "b"]]}
    model |= {"unk_token": "?", "fuse_unk": True, "byte_fallback": True, "ignore_merges": False}
    added = {"id": 8, "content": "<s>", "lstrip": True, "rstrip": True, "single_word": False, "normalized": True}
    processor = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}]}
    for normalizers, pre_tokenizers, decoders in pipelines:
        document = {
            "model": model,
            "added_tokens": [added],
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizers},
            "decoder": {"type": "Sequence", "decoders": decoders},
            "post_processor": {**processor, "special_tokens": {"s": {"ids": [8]}}},
        }
        for settings in [
            {"bos_token": "<s>", "tokenizer_class": "LlamaTokenizer", "additional_special_tokens": ["ab"]},
            {"eos_token": {"content": "b"}, "added_tokens_decoder": {"8": added}, "add_bos_token": True},
        ]:
            parts = [json.dumps(part, ensure_ascii=False, separators=(",", ":")) for part in [document, settings]]
            yield "\0".join([*parts, " Ab ab's <s> é e\u0301\u0323 ﬁ 한 İ 12,\n😀 "]).encode()


def template() -> Iterator[bytes]:
    sys.path.insert(0, str(ROOT / "tests" / "e2e"))
    from jinja_cases import TEMPLATES, VARIABLES

    for source in TEMPLATES:
        used = {name: value for name, value in VARIABLES.items() if name in source}
        yield ("".join(f"{{% set {name} = {value!r} %}}" for name, value in used.items()) + source).encode()
    yield b"{% for m in messages %}{{ m.content.strip()[1:] ~ m.tool_calls | d([]) | tojson }}{% endfor %}{{ tools }}"


def rows() -> Iterator[bytes]:
    messages = '[{"role": "user", "content": "é"}]'
    for text in [
        'Title\n\nprompt,completion\n"a, ""b""\nc",d\r\n1.50, 2\n',
        "prompt; input_ids\na; [1, 2]\nb; \n",
        f'messages\tlabels\n{messages}\t[a\n"q" r\t\n',
        f'{{"prompt": 1.50, "messages": {messages}}}\n{{"input_ids": [1, 2]}}\n',
        '[{"prompt": "a\\"}"},\n {"text": null}]',
        "A line\n\nand 😀 another\n",
    ]:
        for content in [text.encode(), text.encode("utf-8-sig"), text.encode("utf-16"), gzip.compress(text.encode())]:
            yield from (name + content for name in [b"\0", b"\3"])


def config() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in sorted((ROOT / "configs").rglob("*.yaml")))
    least = "model: &m {path: m}\ntokenizer: {<<: *m}\ndata: {train: [a.csv, {path: b, split: 'train[:5%]'}]}\n"
    yield least.encode()
    axolotl = "base_model: m\nadapter: lora\nlora_r: 8\nlora_target_linear: true\ndatasets: [{path: a, type: alpaca}]\n"
    trl = "model_name_or_path: m\ndataset_name: a\nuse_peft: true\nlora_r: 8\n"
    yield from (start.encode() for start in [axolotl, trl])
    for start, pattern in [(axolotl, "axolotl*.cpp"), (trl, "tr*.cpp")]:
        sources = "".join(path.read_text() for path in (ROOT / "lib" / "config" / "dialects").glob(pattern))
        yield from (f"{start}{key}: 1\n".encode() for key in sorted(set(re.findall(r'"([a-z_0-9]+)"', sources))))
    reference = (ROOT / "docs" / "config.md").read_text()
    for section, table in re.findall(r"^#+ `?(\w+)`?\n(.*?)(?=^#|\Z)", reference, re.MULTILINE | re.DOTALL):
        defaults = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", table, re.MULTILINE)
        others = "".join(line + "\n" for line in ["model: {path: m}", "data: {train: a}"] if section not in line)
        needed = {"model": "  path: m\n", "data": "  train: a\n"}.get(section, "")
        yield (f"{others}{section}:\n{needed}" + "".join(f"  {key}: {value}\n" for key, value in defaults)).encode()


def main() -> None:
    targets = {make.__name__: make for make in [safetensors, pickle, tokenizer, template, rows, config]}
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    words: set[bytes] = set()
    for index, seed in enumerate(targets[sys.argv[1]]()):
        (folder / f"seed-{index}").write_bytes(seed)
        words.update(re.findall(rb"\w{2,40}", seed))
    folder.with_suffix(".dict").write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words)))


if __name__ == "__main__":
    main()
