"""Parquet, hub data sets and `peftrun prepare`, beside pyarrow, datasets and a mock hub."""

import gzip
import io
import json
import subprocess
import sys

import harness  # Before pyarrow, which would load a C++ runtime that is too old for torch.
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mock_hub import Fault, MockHub

DATASET = "org/rows"
CARD = """---
license: mit
configs:
- config_name: main
  default: true
  data_files:
  - split: train
    path: main/part-*
  - {split: test, path: [main/held.jsonl.gz]}
- config_name: other
  data_dir: other
tags: [a]
---
# Rows
"""


def texts(name, count):
    return [f"{name} {number}" for number in range(count)]


def jsonl(lines):
    return "".join(json.dumps({"text": line}) + "\n" for line in lines).encode()


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


TRAIN = texts("train", 25)
FILES = {
    "README.md": CARD.encode(),
    **{f"main/part-{part}.jsonl": jsonl(TRAIN[5 * part : 5 * part + 5]) for part in range(5)},
    "main/held.jsonl.gz": gzip.compress(jsonl(texts("test", 3))),
    "other/data/train-00000-of-00001.parquet": parquet({"text": texts("other", 2)}),
    "other/data/extra-00000-of-00001.parquet": parquet({"text": texts("extra", 2)}),
}


class Loader:
    def __init__(self, hub, folder, model):
        self.folder = folder
        self.env = hub.environment(folder / "hf")
        self.config = folder / "job.yaml"
        self.config.write_text(f"model: {{path: {model}}}\n")
        self.log = ""

    def run(self, train, *overrides, code=0, **env):
        command = ["probe_data", self.config, f"data.train={json.dumps(train)}", *overrides]
        result = subprocess.run(
            command, env=self.env | env, cwd=self.folder, capture_output=True, text=True, timeout=60
        )
        self.log = result.stderr
        assert result.returncode == code, self.log
        return result.stdout

    def load(self, train, *overrides, part="train", **env):
        return json.loads(self.run(train, *overrides, **env))[part]

    def error(self, train, *overrides, code=2, **env):
        self.run(train, *overrides, code=code, **env)
        return self.log.splitlines()[-1]

    def write(self, content):
        (self.folder / "rows").write_bytes(content)
        return "rows"


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.page_size = 3
        mock.publish(f"datasets/{DATASET}", FILES)
        yield mock


@pytest.fixture
def loader(hub, tmp_path, tiny_model):
    return Loader(hub, tmp_path, tiny_model)


def test_parquet_in_row_groups_with_columns_of_every_kind(loader):
    lines = [f'é "{number}"\\\n\x01' for number in range(700)]
    columns = {
        "scan": [{"bytes": b"\xff", "path": None}] * 700,
        "Prompt": pa.array(lines).dictionary_encode(),
        "blob": [b"\xfe"] * 700,
        "when": pa.array(range(700), pa.timestamp("s")),
        "completion": pa.array([4.0, 0.1] * 350, pa.float32()),
    }
    name = loader.write(parquet(columns, row_group_size=300, compression="zstd"))
    expected = [line + ("0.1" if number % 2 else "4.0") for number, line in enumerate(lines)]
    assert "field 'scan' holds an image" in loader.error(name)
    assert loader.load(name, "data.ignore=[scan]") == expected
    assert loader.load({"path": name, "split": "train[-90:650]"}, "data.ignore=[scan]") == expected[610:650]


def test_parquet_lists_of_ids(loader):
    # The byte tokenizer's ids 64 to 66 are a to c.
    for kind in [pa.list_(pa.int32()), pa.large_list(pa.uint16()), pa.list_(pa.int64(), 2)]:
        assert loader.load(loader.write(parquet({"input_ids": pa.array([[64, 65], [66, 64]], kind)}))) == ["ab", "ca"]


def test_nested_parquet_gives_the_rows_that_went_in(tmp_path):
    calls = [{"function": {"name": "f", "arguments": arguments}} for arguments in [{"z": 1, "a": [True]}, {"b": 0.5}]]
    rows = [
        {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": calls}]},
        {"messages": []},
        {"messages": [{"role": "tool", "content": ""}]},
    ]
    columns = {
        "messages": [row["messages"] for row in rows],
        "tools": pa.array(['[{"name": "f"}]'] * 3, pa.json_()),
        "extra": pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
    }
    (tmp_path / "rows").write_bytes(parquet(columns))
    printed = subprocess.run(["probe_data", "--rows", tmp_path / "rows"], capture_output=True, check=True).stdout
    expected = [row | {"tools": [{"name": "f"}], "extra": {"k": 1}} for row in rows]
    assert [json.loads(line) for line in printed.splitlines()] == expected
    assert b'{"z":1,"a":[true]}' in printed


def test_parquet_faults_name_the_row_and_the_field(loader):
    whole = parquet({"text": ["a", "b", None]})
    assert "rows: row 3: field 'text' is null" in loader.error(loader.write(whole))
    assert "rows: cannot read it as Parquet" in loader.error(loader.write(whole[:-9]))
    latin = pa.array([b"a", b"caf\xe9"]).view(pa.string())
    assert "row 2: cannot read it as Parquet (field 'text'" in loader.error(loader.write(parquet({"text": latin})))


def test_parquet_rows_are_counted_by_row_group(loader):
    lines = texts("row", 50)
    whole = parquet({"text": lines}, row_group_size=30)

    def recounted(count, new):
        """The last field of the footer that has this count: a 64-bit integer, which Thrift doubles."""
        at = whole.rindex(bytes([0x16, 2 * count, 0x19 if count == 50 else 0x26])) + 1
        return whole[:at] + bytes([2 * new]) + whole[at + 1 :]

    for wrong in [0, 7, 60]:
        assert pq.read_metadata(io.BytesIO(recounted(50, wrong))).num_rows == wrong
        assert loader.load(loader.write(recounted(50, wrong))) == lines
    assert "row group 2 19 rows, but a column of it 20" in loader.error(loader.write(recounted(20, 19)))


def test_a_card_chooses_parquet_columns(hub, loader):
    card = b"---\nconfigs:\n- {config_name: x, columns: [text]}\n---\n"
    rows = parquet({"input_ids": [[64, 65]], "text": ["kept"]})
    hub.publish("datasets/org/narrow", {"README.md": card, "train.parquet": rows})
    assert loader.load("org/narrow") == ["kept"]


def test_a_hub_data_set_is_listed_in_pages_and_only_its_split_is_downloaded(hub, loader):
    assert loader.load(DATASET) == TRAIN
    assert sum("/tree/" in request.path for request in hub.requests) == 4
    assert hub.bytes_sent("held") == hub.bytes_sent("other") == 0
    assert loader.load(DATASET, f"data.eval={DATASET}", part="eval") == texts("test", 3)
    assert loader.load({"path": DATASET, "subset": "other", "split": "extra"}) == texts("extra", 2)
    assert loader.load({"path": DATASET, "files": ["**/part-4*", "main/part-0.jsonl"]}) == TRAIN[20:] + TRAIN[:5]
    assert sum("/tree/" in request.path for request in hub.requests) == 4


def test_subsets_and_slices_equal_those_of_datasets(loader):
    for name, content in FILES.items():
        (loader.folder / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        (loader.folder / "copy" / name).write_bytes(content)
    splits = ["train[:10%]", "train[:30%]", "train[-14%:]", "train[3:-20]+test", "test[1:99]+train[50%:54%]"]
    code = f"""
import datasets, json
print(json.dumps([list(datasets.load_dataset("copy", split=split)["text"]) for split in {splits}]))
"""
    env = loader.env | {"HF_HUB_OFFLINE": "1"}
    peer = subprocess.run([sys.executable, "-c", code], env=env, cwd=loader.folder, capture_output=True, text=True)
    assert peer.returncode == 0, peer.stderr
    for path in [DATASET, "copy"]:
        assert [loader.load({"path": path, "split": split}) for split in splits] == json.loads(peer.stdout)


def test_revisions_and_offline_use(hub, loader):
    first = hub.repos[f"datasets/{DATASET}"].refs["main"]
    assert "peftrun prepare" in loader.error(DATASET, HF_HUB_OFFLINE="1")
    loader.load({"path": DATASET, "files": "main/part-0.jsonl"})
    assert "lacks README.md" in loader.error(DATASET, HF_HUB_OFFLINE="1")
    hub.faults.append(Fault("part-3", method="HEAD", status=404, times=2))  # By the commit's id, and by name.
    assert "does not serve it" in loader.error(DATASET)
    assert "lacks main/part-3.jsonl" in loader.error(DATASET, HF_HUB_OFFLINE="1")  # Not a shorter split.
    assert loader.load(DATASET) == TRAIN

    hub.publish(f"datasets/{DATASET}", {"new.csv": b"text\nnew\n"})
    hub.publish(f"datasets/{DATASET}", {"main/train/0000.parquet": parquet({"text": ["p"]})}, "refs/convert/parquet")
    assert loader.load(DATASET, HF_HUB_OFFLINE="1") == TRAIN
    assert loader.load(DATASET) == ["new"]
    assert loader.load({"path": DATASET, "revision": first}) == TRAIN
    assert loader.load({"path": DATASET, "revision": "refs/convert/parquet", "subset": "main"}) == ["p"]
    hub.close()
    assert loader.load(DATASET) == ["new"]
    assert "using the cached commit" in loader.log


def test_the_cache_is_shared_with_huggingface_hub(hub, loader):
    code = f"import huggingface_hub; huggingface_hub.snapshot_download({DATASET!r}, repo_type='dataset')"
    subprocess.run([sys.executable, "-c", code], env=loader.env, check=True, capture_output=True)
    assert loader.load(DATASET, HF_HUB_OFFLINE="1") == TRAIN
    hub.requests.clear()
    assert loader.load(DATASET) == TRAIN
    assert hub.bytes_sent() == 0


def test_what_the_hub_refuses_or_gets_wrong(hub, loader):
    assert "neither a folder nor a data set" in loader.error("org/absent")
    assert "no revision 'v9'" in loader.error({"path": DATASET, "revision": "v9"})
    hub.faults.append(Fault("/tree/", headers={"Link": '<?recursive=true>; rel="next"'}))
    assert "has no end" in loader.error(DATASET, code=1)
    hub.faults.append(Fault("cursor=6", body=b"<html>"))
    assert "usable list of files" in loader.error(DATASET, code=1)
    assert "did you mean other? It has main, other" in loader.error({"path": DATASET, "subset": "others"})
    assert "no split 'dev'; set `split` to one of test, train" in loader.error({"path": DATASET, "split": "dev"})

    hub.publish("datasets/org/script", {"script.py": b""})
    assert "refs/convert/parquet" in loader.error("org/script")
    hub.publish("datasets/org/gated", {"train.jsonl": jsonl(["secret"])})
    hub.repos["datasets/org/gated"].gated = hub.tokens["hf_valid"] = True
    assert "/datasets/org/gated and set HF_TOKEN" in loader.error("org/gated")
    assert loader.load("org/gated", HF_TOKEN="hf_valid") == ["secret"]
    hub.requests.clear()
    assert "does not exist" in loader.error("data/train.jsonl")
    assert hub.requests == []


def test_prepare_then_train_offline(hub, tiny_model, tmp_path):
    hub.publish_folder("org/model", tiny_model)
    sources = [DATASET, {"path": DATASET, "subset": "other", "fraction": 2}]
    settings = {"data.train": sources, "data.eval": DATASET, "data.max_length": 8, "train.max_steps": 2}
    job = harness.Job(tmp_path, "org/model", [], settings)
    cache = tmp_path / "cache"
    env = harness.hub_environment(hub, tmp_path) | {"PEFTRUN_CACHE": str(cache)}

    # It may run where the job's GPUs and ranks are not.
    prepared = job.call("prepare", {"distributed.device": "cuda", "distributed.shard_over": 8}, ranks=3, env=env)
    assert "44 training and 3 evaluation examples" in prepared.stdout
    assert hub.bytes_sent("part-2") == len(FILES["main/part-2.jsonl"])
    assert sum(f"{DATASET}/tree/" in request.path for request in hub.requests) == 4
    assert not job.output.exists()
    hub.close()

    env["HF_HUB_OFFLINE"] = "1"
    cached = job.train(env=env, ranks=2)
    assert cached.result.stderr.count("its tokens are in the cache") == 3
    for log in [prepared.stderr, cached.result.stderr]:
        assert log.count("15 rows split into 30 examples of at most data.max_length, 8 tokens") == 1
    alone = job.train(env=env | {"PEFTRUN_CACHE": str(tmp_path / "second")})
    assert harness.contents(tmp_path / "second" / "tokens") == harness.contents(cache / "tokens")
    assert alone.losses == pytest.approx(cached.losses, rel=1e-5)
    refused = job.call("prepare", env=env | {"PEFTRUN_CACHE": str(job.config)}, code=1)
    assert "could not be cached" in harness.only_error(refused)
