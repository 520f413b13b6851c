"""Input past each limit in docs/troubleshooting.md is refused by name, within 1 GB of memory.

With -s, each case prints its processor time.
"""

import gzip
import io
import json
import os
import resource
import shutil
import struct
import zipfile

import pytest
from harness import ROOT, Job, finish, only_error, start

# isort: split
import pyarrow as pa  # After the harness, since it would load a C++ runtime that is too old for torch.
import pyarrow.parquet as pq

MIB = 2**20
TINY = ROOT / "tests" / "data" / "format-1" / "model"
BPE = {"type": "BPE", "vocab": {"a": 0, "b": 1, ".": 2}, "merges": []}
DOUBLE = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
MANY_KEYS = dict.fromkeys(map(str, range(200_000)), 0)


def with_length(header):
    return struct.pack("<Q", len(header)) + header


def zipped(pickle):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a/data.pkl", b"\x80\4" + pickle)
    return file.getvalue()


def zip_claiming(entries):
    record = b"PK\6\6" + bytes(28) + struct.pack("<QQQ", entries, 0, 0)
    return b"PK\3\4" + record + b"PK\6\7" + struct.pack("<IQI", 0, 4, 1) + b"PK\5\6" + bytes(18)


def tokenizer(**components):
    return json.dumps({"model": BPE, **components})


def sequence(key, step, times):
    return {"type": "Sequence", key: [step] * times}


def aliases():
    return "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


def hoard():
    start = "{% set n = namespace(x=0) %}{% set s = 'a' * 9999999 %}"
    return start + "{% for i in range(999) %}{% set n.x = namespace(x=n.x, s=s ~ i) %}{% endfor %}"


def post_processor():
    single = [{"SpecialToken": {"id": "s"}}] * 50_000 + [{"Sequence": {}}]
    return {"type": "TemplateProcessing", "single": single, "special_tokens": {"s": {"ids": [0] * 50_000}}}


def parquet(texts, **options):
    file = io.BytesIO()
    pq.write_table(pa.table({"text": texts}), file, compression="zstd", **options)
    return file.getvalue()


def copies(text, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), [text])


def one_list(items):
    return pa.ListArray.from_arrays([0, len(items)], items)


WEIGHTS, TOKENIZER, TEMPLATE = "model/model.safetensors", "model/tokenizer.json", "model/chat_template.jinja"
CONFIG, ROWS = "job.yaml", "train.jsonl"
# A file, what gives its content (a number stands for so many zeros), and a part of the message.
CASES = {
    "file size": (TOKENIZER, lambda: 4000 * MIB, "limit of 256"),
    "JSON values": ("model/config.json", lambda: b"[" + b"{}," * 20_000_000, "16000000 values"),
    "JSON nesting": ("model/config.json", lambda: b"[" * MIB, "200 levels"),
    "JSON keys": (ROWS, lambda: json.dumps({"messages": CHAT, **MANY_KEYS}), "10000 keys"),
    "JSON keys in text": (ROWS, lambda: json.dumps({"messages": json.dumps([MANY_KEYS])}), "10000 keys"),
    "YAML size": (CONFIG, lambda: b"[" * 50 * MIB, "limit of 1 MiB"),
    "YAML nesting": (CONFIG, lambda: b"[" * MIB, "64 levels"),
    "YAML aliases": (CONFIG, aliases, "64 MiB"),
    "YAML keys": (CONFIG, lambda: "".join(f"k{i}:\n" for i in range(100_000)), "2000 keys"),
    "header size": (WEIGHTS, lambda: struct.pack("<Q", 2**40) + b"{}", "limit of 100000000"),
    "header values": (WEIGHTS, lambda: with_length(b'{"a":[' + b"{}," * 20_000_000), "16000000 values"),
    "zip entries": (WEIGHTS, lambda: zip_claiming(2**40), "entries"),
    "pickle size": (WEIGHTS, lambda: zipped(b"B\0\0\0\4" + bytes(64 * MIB)), "67108864 bytes"),
    "pickle values": (WEIGHTS, lambda: zipped(b")" + b"\x85" * 5_000_000), "4000000 values"),
    "pickle memo": (WEIGHTS, lambda: zipped(b"Nr\xff\xff\xff\xff"), "memo entries"),
    "pickle tensors": (WEIGHTS, lambda: zipped(b"}" + b"\x8c\1aNs" * 200_001 + b"."), "200000 tensors"),
    "gzip": (ROWS, lambda: gzip.compress(b"\n" * MIB) * 10_000, "200 times"),
    "row": (ROWS, lambda: b'{"text": "' + b"a" * 17 * MIB, "limit of 16"),
    "Parquet row": (ROWS, lambda: parquet(["a" * 17 * MIB]), "row 1: the row is longer than the limit of 16"),
    "Parquet runs": (ROWS, lambda: parquet(copies("a", 5_000_000)), "500 times"),
    "Parquet dictionary": (ROWS, lambda: parquet(copies("a" * 9999, 99_999), store_schema=False), "500 times"),
    "Parquet categories": (ROWS, lambda: parquet(copies("a" * MIB, 99_999)), "500 times"),
    "Parquet list": (ROWS, lambda: parquet(one_list(copies("a" * MIB, 9999)), store_schema=False), "to unpack"),
    "Parquet list of categories": (ROWS, lambda: parquet(one_list(copies("a" * MIB, 9999))), "500 times"),
    "fields": (ROWS, lambda: b"prompt,completion\n" + b"," * MIB, "100000 fields"),
    "tokenizer growth": (TOKENIZER, lambda: tokenizer(normalizer=sequence("normalizers", DOUBLE, 99)), "32 times"),
    "tokenizer steps": (TOKENIZER, lambda: tokenizer(decoder=sequence("decoders", DOUBLE, 9999)), "1000 steps"),
    "tokenizer's own tokens": (TOKENIZER, lambda: tokenizer(post_processor=post_processor()), "1000 tokens"),
    "added tokens": (TOKENIZER, lambda: tokenizer(added_tokens=[{"id": 3, "content": "c" * 5 * MIB}]), "4 MiB"),
    "token id": (TOKENIZER, lambda: tokenizer(model={**BPE, "vocab": {"a": 2**31 - 2}}), "to 16777215"),
    "pattern": (TOKENIZER, lambda: tokenizer(normalizer={**DOUBLE, "pattern": {"Regex": r"\b" * MIB}}), "65536"),
    "template size": (TEMPLATE, lambda: b"a" * 2 * MIB, "1 MiB"),
    "template nesting": (TEMPLATE, lambda: "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "1000 levels"),
    "template steps": (TEMPLATE, lambda: "{% for i in range(99999) %}" * 2 + "{% endfor %}" * 2, "steps"),
    "template text": (TEMPLATE, lambda: "{{ 'a' * 2 ** 40 }}", "64 MiB"),
    "template items": (TEMPLATE, lambda: "{{ [0] * 2 ** 40 }}", "items"),
    "template memory": (TEMPLATE, hoard, "384 MiB"),
}


@pytest.fixture
def chat_job(tmp_path):
    shutil.copytree(TINY, tmp_path / "model")
    (tmp_path / TOKENIZER).write_text(tokenizer())
    (tmp_path / "model" / "tokenizer_config.json").write_text('{"eos_token": "."}')
    (tmp_path / TEMPLATE).write_text("{% for m in messages %}{{ m.content }}.{% endfor %}")
    return Job(tmp_path, tmp_path / "model", [{"messages": CHAT}], {"distributed.device": "cpu"})


CUDA_LIBRARIES = 5 * 10**8  # Their writable data, which a CUDA build maps before it starts.


def train_in_one_gigabyte(job):
    # Each thread's stack counts too, so the cap would depend on the number of cores.
    cap = 10**9 + (CUDA_LIBRARIES if os.environ["PEFTRUN_BUILD"] == "cuda" else 0)
    return finish(start(["prlimit", f"--data={cap}", "peftrun", *job.arguments("train")], {"OMP_NUM_THREADS": "1"}))


def test_the_job_itself_trains_within_the_cap(chat_job):
    result = train_in_one_gigabyte(chat_job)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused(name, chat_job):
    file_name, make, part = CASES[name]
    content, path = make(), chat_job.folder / file_name
    with path.open("wb") as file:
        if isinstance(content, int):
            file.truncate(content)
        else:
            file.write(content.encode() if isinstance(content, str) else content)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = train_in_one_gigabyte(chat_job)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{name}: {after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.2f} s")
    path.unlink()
    assert result.returncode == 2, result.stderr
    assert part in only_error(result)
    assert path.name in only_error(result)


@pytest.mark.parametrize(("pattern", "length"), [("(a|a|c)+b", 16), ("a(?=a*+[bc])", 99_999)])
def test_a_tokenizers_pattern_may_not_backtrack_far(pattern, length, chat_job):
    """Neither reaches PCRE2's own limit: one is costly on each row, the other at each letter."""
    split = {"type": "Split", "pattern": {"Regex": pattern}}
    (chat_job.folder / TOKENIZER).write_text(tokenizer(pre_tokenizer=split))
    (chat_job.folder / ROWS).write_text(json.dumps({"text": "a" * length + "!b"}))
    assert "1000 steps a byte" in only_error(chat_job.call("preview", code=2))


def test_costly_matches_of_module_paths_add_up(chat_job):
    """Each match is within PCRE2's own limit."""
    result = chat_job.call("plan", {"adapter.targets": ".*.*.*.*.*.*[0-9]{9}|.*q_proj"}, code=2)
    assert "30000000 steps in all" in only_error(result)


def test_users_text_cannot_drive_the_terminal(chat_job):
    controls = "\x1b[2J\x9b2J\x07"
    model = (chat_job.folder / "model").rename(chat_job.folder / f"model{controls}")
    output = chat_job.folder / f"output{controls}"
    settings = {"model.path": model, "output.dir": output, "output.merged": True}
    results = [chat_job.call(command, settings) for command in ["show-config", "prepare", "train", "train"]]
    results.append(chat_job.call("train", {**settings, f"data.x{controls}": 1}, code=2))
    texts = [(output / "README.md").read_text(), *(result.stdout + result.stderr for result in results)]
    assert not [text for text in texts if {*"\x1b\x9b\x07"} & {*text}]
    assert r"\x1b[2J\x9b2J\x07" in results[2].stdout
