"""The hub client and its cache, through probe_hub, against a mock hub and huggingface_hub."""

import hashlib
import json
import os
import random
import re
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock, SoftFileLock, Timeout
from mock_hub import SIGNATURE, Fault, MockHub, etag_of

REPO = "org/tiny"
TOKEN = "hf_mockToken"
WEIGHTS = random.Random(0).randbytes(300_000)
BLOB = etag_of("model.safetensors", WEIGHTS)
MODEL = {"config.json": b'{"a": 1}', "generation_config.json": b'{"b": 2}', "model.safetensors": WEIGHTS}
TOKENIZER = {"tokenizer.json": b'{"c": 3}', "tokenizer_config.json": b'{"d": 4}', "merges.txt": b""}
ADAPTER = {"adapter_config.json": b'{"r": 8}', "adapter_model.safetensors": b"ab", "peftrun.json": b"{}"}
CLUTTER = {"pytorch_model.bin": b"1", "consolidated.safetensors": b"2", "original/model.safetensors": b"3"}


def index_of(*shards, name="model.safetensors"):
    weight_map = {f"tensor{number}": shard for number, shard in enumerate(shards)}
    return {
        "config.json": b"{}",
        f"{name}.index.json": json.dumps({"weight_map": weight_map}).encode(),
    }


SHARDED = index_of("a.safetensors", "b #/b.safetensors", "a.safetensors") | {
    "a.safetensors": b"first",
    "b #/b.safetensors": b"second",
}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights_fault(**settings):
    return Fault("model.safetensors", server="storage", **settings)


class User:
    def __init__(self, hub, folder):
        self.folder = folder
        self.env = hub.environment(folder / "hf")
        self.cache = folder / "hf" / "hub"
        self.repo = self.cache / "models--org--tiny"
        self.partial = self.repo / "blobs" / f"{BLOB}.incomplete"
        self.soft_lock = self.cache / ".locks" / "models--org--tiny" / f"{BLOB}.lock.soft"
        self.log = ""

    def start(self, content="model", name=REPO, revision="", **env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(["probe_hub", content, name, revision], env=self.env | env, cwd=self.folder, **pipes)

    def finish(self, process, code=0):
        try:
            output, self.log = process.communicate(timeout=60)
        finally:
            process.kill()
        assert process.returncode == code, self.log
        assert TOKEN not in self.log and SIGNATURE not in self.log
        return Path(output.strip())

    def fetch(self, *words, **options):
        return self.finish(self.start(*words, **options))

    def error(self, code, *words, **options):
        self.finish(self.start(*words, **options), code)
        return self.log.splitlines()[-1]

    def python(self, code, **env):
        command = [sys.executable, "-c", f"from huggingface_hub import *\nREPO = {REPO!r}\n{code}"]
        result = subprocess.run(command, env=self.env | env, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    def start_and_stall(self, hub, **env):
        """A fetch that holds the lock on the weights, with their first 1000 bytes, until `hub.release` is set."""
        hub.faults.append(weights_fault(cut_after=1000, stall=True))
        process = self.start(HF_HUB_DOWNLOAD_TIMEOUT="60", **env)
        while not (self.partial.exists() and self.partial.stat().st_size == 1000):
            assert process.poll() is None
            time.sleep(0.01)
        return process

    def leave_partial(self, content):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(content)


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.publish(REPO, MODEL | TOKENIZER | CLUTTER)
        mock.tokens[TOKEN] = True
        yield mock


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(
    ("content", "wanted", "others"),
    [
        ("model", MODEL, TOKENIZER),
        ("model", MODEL, {"model.safetensors.index.json": b"stale"}),
        ("model", SHARDED, {"unnamed.safetensors": b"4"}),
        ("tokenizer", TOKENIZER | {"config.json": b"{}"}, MODEL),
        ("adapter", ADAPTER | TOKENIZER, MODEL | {"adapter_model.bin": b"5"}),
    ],
)
def test_only_the_needed_files_are_fetched(hub, user, mirror, content, wanted, others):
    hub.mirror = mirror
    commit = hub.publish(REPO, CLUTTER | others | wanted)
    folder = user.fetch(content)
    assert folder == user.repo / "snapshots" / commit
    assert files_in(folder) == wanted
    for name, data in wanted.items():
        assert os.readlink(folder / name) == "../" * (2 + name.count("/")) + f"blobs/{etag_of(name, data)}"
    hub.requests.clear()
    assert user.fetch(content, HF_HUB_OFFLINE="1") == folder and user.log == ""
    assert user.fetch(content, revision=commit) == folder and hub.requests == []
    assert user.fetch(content) == folder and len(hub.requests) == 1


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("model", {"config.json": b"{}", "pytorch_model.bin": b"1"}),
        ("model", index_of("a.bin", "b.bin", name="pytorch_model.bin") | {"a.bin": b"1", "b.bin": b"2"}),
        ("adapter", {"adapter_config.json": b"{}", "adapter_model.bin": b"1"}),
    ],
)
def test_torch_files_stand_in_for_safetensors(hub, user, content, wanted):
    commit = hub.publish(REPO, wanted | {"training_args.bin": b"3"})
    folder = user.fetch(content)
    assert files_in(folder) == wanted
    hub.requests.clear()
    assert user.fetch(content, HF_HUB_OFFLINE="1") == folder and user.log == ""
    assert user.fetch(content, revision=commit) == folder and hub.requests == []


def test_a_cached_torch_file_does_not_hide_safetensors(user):
    [folder] = user.python("print(snapshot_download(REPO, ignore_patterns='*.safetensors'))")
    assert files_in(user.fetch(revision=Path(folder).name))["model.safetensors"] == WEIGHTS


@pytest.mark.parametrize("ref", ["main", "v1.0", "team/topic", "refs/pr/7"])
def test_a_new_commit_is_pinned_and_reuses_blobs(hub, user, ref):
    user.fetch()
    commit = hub.publish(REPO, MODEL | {"config.json": b"changed"}, ref)
    hub.requests.clear()
    assert files_in(user.fetch(revision=ref)) == MODEL | {"config.json": b"changed"}
    assert (user.repo / "refs" / ref).read_text() == commit
    assert all(commit in request.path for request in hub.requests[1:])
    assert hub.bytes_sent() == len(b"changed")


def test_huggingface_hub_reads_our_cache(hub, user):
    folder = user.fetch()
    user.fetch("tokenizer")
    hub.requests.clear()
    code = """
print(snapshot_download(REPO, allow_patterns=["*.json", "model.safetensors"]))
try:
    snapshot_download(REPO)
except errors.IncompleteSnapshotError as error:
    print("3 file(s) are missing" in str(error))
print(hf_hub_download(REPO, "model.safetensors"))
print(try_to_load_from_cache(REPO, "vocab.json") is _CACHED_NO_EXIST, scan_cache_dir().warnings)
"""
    lines = user.python("from huggingface_hub import _CACHED_NO_EXIST, errors" + code, HF_HUB_OFFLINE="1")
    assert lines == [str(folder), "True", str(folder / "model.safetensors"), "True []"]
    user.python("snapshot_download(REPO, allow_patterns=['*.json', 'model.safetensors'])")
    assert [request.path for request in hub.requests if REPO in request.path] == [f"/api/models/{REPO}/revision/main"]


def test_we_read_the_cache_of_huggingface_hub(hub, user):
    [folder] = user.python("print(snapshot_download(REPO))")
    hub.requests.clear()
    for content in ("model", "tokenizer"):
        assert user.fetch(content, HF_HUB_OFFLINE="1") == Path(folder) and user.log == ""
        assert user.fetch(content, revision=Path(folder).name) == Path(folder)
    assert "no adapter_config.json" in user.error(2, "adapter", revision=Path(folder).name)
    assert hub.requests == []

    # Single downloads leave no list of files.
    (user.repo / "trees" / f"{Path(folder).name}.json").unlink()
    user.fetch("tokenizer", HF_HUB_OFFLINE="1")
    assert "going on without special_tokens_map.json" in user.log
    user.fetch("tokenizer")
    assert user.fetch("tokenizer", HF_HUB_OFFLINE="1") == Path(folder) and user.log == ""
    assert hub.bytes_sent() == 0


def test_both_tools_write_the_same_list_of_files(hub, user):
    hub.page_size, hub.names_xet_hashes = 4, True
    tree = user.repo / "trees" / f"{user.fetch('config').name}.json"
    ours = json.loads(tree.read_text())
    tree.unlink()
    user.python("snapshot_download(REPO, allow_patterns='config.json')")
    assert ours == json.loads(tree.read_text()) and "xet_hash" in ours["files"]["model.safetensors"]

    tree.write_text(tree.read_text()[:50])
    user.fetch()
    assert ours == json.loads(tree.read_text())
    assert (user.cache / "CACHEDIR.TAG").read_text().startswith("Signature: 8a477f597d28d172789f06886806bc55")


@pytest.mark.parametrize("fault", [{"status": 404}, {"status": 500}, {"body": b"[]"}])
def test_a_model_needs_no_tree(hub, user, fault):
    hub.faults.append(Fault("/tree/", **fault))
    folder = user.fetch()
    assert not (user.repo / "trees").exists()
    assert user.fetch(HF_HUB_OFFLINE="1") == folder and user.log == ""


def test_a_part_of_a_snapshot_does_not_pass_for_all(hub, user):
    hub.publish(REPO, SHARDED | TOKENIZER | {"chat_template.jinja": b"{{ 1 }}"})
    [folder] = user.python("print(snapshot_download(REPO, allow_patterns=['config.json', 'tokenizer*']))")
    assert "lacks chat_template.jinja" in user.error(2, "tokenizer", HF_HUB_OFFLINE="1")
    assert "lacks model.safetensors.index.json" in user.error(2, HF_HUB_OFFLINE="1")
    hub.requests.clear()
    user.fetch("tokenizer", revision=Path(folder).name)
    assert not any("/api/models" in request.path for request in hub.requests)
    (Path(folder) / "merges.txt").unlink()
    user.fetch("tokenizer", HF_HUB_OFFLINE="1")
    assert "going on without merges.txt" in user.log


@pytest.mark.parametrize("content", ["tokenizer", "adapter"])
def test_additional_chat_templates_are_fetched_and_missed_offline(hub, user, content):
    wanted = TOKENIZER | (ADAPTER if content == "adapter" else {}) | {"additional_chat_templates/tool use.jinja": b"1"}
    others = {"additional_chat_templates/notes.txt": b"2", "additional_chat_templates/old/a.jinja": b"3"}
    commit = hub.publish(REPO, wanted | others)
    folder = user.fetch(content)
    assert files_in(user.fetch(content, HF_HUB_OFFLINE="1")) == wanted
    (folder / "additional_chat_templates/tool use.jinja").unlink()
    assert "lacks additional_chat_templates/tool use.jinja" in user.error(2, content, HF_HUB_OFFLINE="1")
    (user.repo / "trees" / f"{commit}.json").unlink()
    assert files_in(user.fetch(content, revision=commit)) == wanted


def test_the_ref_waits_for_the_weights_of_a_new_commit(hub, user):
    processor = {"preprocessor_config.json": b"{}"}
    hub.publish(REPO, MODEL | TOKENIZER | processor)
    for content in ("model", "tokenizer", "processor"):
        old = user.fetch(content)
    changed = {name: data + b" " for name, data in (MODEL | TOKENIZER | processor).items()}
    new = hub.publish(REPO, changed)
    assert user.fetch("config").name == new
    hub.faults.append(weights_fault(status=401))
    user.error(1)
    assert user.fetch(HF_HUB_OFFLINE="1") == user.fetch("tokenizer", HF_HUB_OFFLINE="1") == old
    user.fetch()
    assert files_in(user.fetch("tokenizer", HF_HUB_OFFLINE="1")) == changed

    # A commit that leaves the weights alone has them at once.
    newest = hub.publish(REPO, changed | {"README.md": b"New"})
    user.fetch("config")
    assert user.fetch(HF_HUB_OFFLINE="1").name == newest

    (user.repo / "refs" / "main").write_text("0" * 40)  # As huggingface_hub leaves it when it is interrupted.
    assert "the cache does hold revision" in user.error(2, HF_HUB_OFFLINE="1")


def test_a_repository_that_uses_sha_256(hub, user):
    repo = hub.repos[REPO]
    repo.refs["main"] = commit = "ab" * 32
    repo.commits[commit] = MODEL
    object_id = hashlib.sha256(b"blob 8\0" + MODEL["config.json"]).hexdigest()
    hub.faults.append(Fault("/config.json", method="HEAD", headers={"X-Linked-Etag": object_id}))
    assert files_in(user.fetch()) == MODEL
    assert (user.repo / "blobs" / object_id).exists()
    assert user.fetch(revision=commit, HF_HUB_OFFLINE="1").name == commit


@pytest.mark.parametrize("env", [{"PROBE_DISK": "no-symlinks"}, {"HF_HUB_DISABLE_SYMLINKS": "1"}])
def test_a_cache_without_links_holds_the_files_themselves(hub, user, env):
    linked = user.fetch("config")
    hub.publish(REPO, MODEL)
    folder = user.fetch(**env)
    assert user.log.count("cannot make symbolic links") == ("PROBE_DISK" in env)
    assert files_in(folder) == MODEL and not any(path.is_symlink() for path in folder.iterdir())
    assert files_in(user.repo / "blobs").keys() == {(linked / "config.json").resolve().name}
    assert user.fetch(HF_HUB_OFFLINE="1", **env) == folder


def test_where_the_cache_is(user):
    env = {"HF_HOME": "", "XDG_CACHE_HOME": "", "HOME": ""}
    assert "set HF_HOME" in user.error(2, **env)
    for name, value, cache in [
        ("HOME", str(user.folder), ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "~/xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/home", "home/hub"),
        ("HF_HUB_CACHE", "relative", "relative"),
    ]:
        env[name] = value
        assert user.fetch(**env).parents[2] == user.folder / cache
    (user.folder / "file").touch()
    assert "check the cache's permissions" in user.error(1, HF_HUB_CACHE="file")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_HUB_OFFLINE", "maybe"),
        ("HF_HUB_ETAG_TIMEOUT", "-1"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "5s"),
        ("HF_ENDPOINT", "no address"),
    ],
)
def test_a_bad_variable_is_named(hub, user, name, value):
    assert name in user.error(2, **{name: value})
    assert hub.requests == []


@pytest.mark.parametrize(
    "fault",
    [
        Fault("/revision/", status=503, times=5),
        Fault("/revision/", cut_after=5),
        Fault("config.json", method="HEAD", status=500, times=2),
        Fault("/resolve-cache/", cut_after=3),
        weights_fault(status=502),
        weights_fault(status=403),
        weights_fault(body=WEIGHTS[:1000]),
        weights_fault(status=206, headers={"Content-Range": "bytes 5-6/300000"}, body=b"no"),
    ],
)
def test_passing_failures_are_retried(hub, user, fault):
    hub.faults.append(fault)
    assert files_in(user.fetch()) == MODEL
    assert fault.times == 0 and "retry 1 of 5" in user.log


def test_retry_after_is_obeyed(hub, user):
    hub.faults.append(Fault("/revision/", status=429, headers={"Retry-After": "86400"}))
    assert "asks for a pause of 24h" in user.error(1)
    hub.faults.append(weights_fault(status=429, headers={"Retry-After": "2"}))
    user.fetch()
    assert "HTTP 429; retry 1 of 5 in 2" in user.log
    # The pause makes the download slow enough for a progress line.
    assert re.search(r"of 293.0 KiB  .*/s  \d+%  .* left", user.log)


def test_dropped_and_stalled_connections_resume(hub, user):
    hub.faults += [weights_fault(cut_after=1000, times=20), weights_fault(cut_after=1000, stall=True)]
    assert files_in(user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")) == MODEL
    assert "was silent" in user.log
    assert hub.bytes_sent("model.safetensors") == len(WEIGHTS)


def test_a_download_that_gets_no_further_ends_and_resumes_later(hub, user):
    hub.faults.append(weights_fault(cut_after=1000, ignore_range=True, times=6))
    assert "run again to resume" in user.error(1)
    assert user.partial.read_bytes() == WEIGHTS[:1000]
    assert not (user.repo / "refs" / "main").exists()
    hub.requests.clear()
    assert files_in(user.fetch()) == MODEL
    assert hub.bytes_sent() == len(WEIGHTS) - 1000


@pytest.mark.parametrize(
    ("partial", "faults", "sent"),
    [
        (WEIGHTS, [], 0),
        (WEIGHTS + b"more", [], len(WEIGHTS)),
        (b"wrong", [], 2 * len(WEIGHTS) - 5),
        (WEIGHTS[:1000], [weights_fault(ignore_range=True)], len(WEIGHTS)),
        (WEIGHTS[:1000], [weights_fault(status=416)], len(WEIGHTS)),
    ],
    ids=["whole", "too long", "damaged", "range ignored", "range refused"],
)
def test_a_leftover_partial_file(hub, user, partial, faults, sent):
    user.leave_partial(partial)
    hub.faults += faults
    assert files_in(user.fetch()) == MODEL
    assert hub.bytes_sent("model.safetensors") == sent
    assert not user.partial.exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (weights_fault(body=WEIGHTS[::-1], times=2), "damaged twice"),
        (weights_fault(body=WEIGHTS + b"!"), "more than its 300000 bytes"),
        (weights_fault(status=401), "HTTP 401"),
        (
            weights_fault(status=302, headers={"Location": f"?s={SIGNATURE}"}, times=99),
            "redirected more than",
        ),
        (weights_fault(status=302, headers={"Location": f"other:x?s={SIGNATURE}"}), "unusable address"),
        (Fault("safetensors", method="HEAD", headers={"X-Linked-Etag": '"../../../x"'}), "no usable ETag"),
        (Fault("safetensors", method="HEAD", headers={"X-Linked-Size": "-1"}), "no usable size"),
        (Fault("safetensors", method="HEAD", headers={"X-Repo-Commit": "../../../x"}), "another commit"),
        (
            Fault("/revision/", body=b'{"sha": "../../../x", "siblings": []}'),
            "did not answer with the commit",
        ),
        (Fault("/revision/", body=b"<html>Sign in</html>"), "did not answer with the commit"),
    ],
)
def test_a_bad_answer_never_becomes_a_blob(hub, user, fault, message):
    hub.faults.append(fault)
    assert message in user.error(1, HF_TOKEN=TOKEN)
    assert not (user.repo / "blobs" / BLOB).exists()
    assert not list(user.folder.rglob("x*"))


@pytest.mark.parametrize("disk", ["", "no-flock", "local-flock", "no-flock no-symlinks"])
def test_a_killed_process_blocks_nobody_and_the_others_download_once(hub, user, disk):
    first = user.start_and_stall(hub, PROBE_DISK=disk)
    others = [user.start(PROBE_DISK=disk) for _ in range(3)]
    for process in others:
        assert "waiting for another process" in process.stderr.readline()
    first.kill()
    assert [files_in(user.finish(process)) for process in others] == [MODEL] * 3
    first.communicate()
    assert not list(user.cache.rglob("*.soft*"))
    assert hub.bytes_sent("model.safetensors") == len(WEIGHTS)


def test_the_lock_of_huggingface_hub_is_respected(hub, user):
    with FileLock(user.cache / ".locks" / "models--org--tiny" / f"{BLOB}.lock"):
        process = user.start()
        assert any("waiting for another process" in line for line in process.stderr)
        assert hub.bytes_sent("model.safetensors") == 0
    assert files_in(user.finish(process)) == MODEL


WITHOUT_FLOCK = """
import errno, fcntl, os
def flock(*_):
    raise OSError(errno.ENOSYS, "no flock")
fcntl.flock = flock
"""


def test_without_flock_both_tools_wait_for_each_others_soft_lock(hub, user):
    with SoftFileLock(user.soft_lock):
        process = user.start(PROBE_DISK="no-flock")
        assert any("waiting for another process" in line for line in process.stderr)
        assert hub.bytes_sent("model.safetensors") == 0
    assert files_in(user.finish(process)) == MODEL

    (user.repo / "blobs" / BLOB).unlink()
    process = user.start_and_stall(hub, PROBE_DISK="no-flock")
    assert user.soft_lock.stat().st_mode & 0o777 == 0o664
    assert user.soft_lock.with_suffix("").stat().st_mode & 0o777 == 0o664
    with pytest.raises(Timeout):
        SoftFileLock(user.soft_lock).acquire(timeout=0.2)
    process.kill()
    process.communicate()
    with SoftFileLock(user.soft_lock, timeout=60):
        pass


def test_without_flock_the_lock_of_a_killed_huggingface_hub_is_taken_over(hub, user):
    code = "from huggingface_hub import file_download\nfile_download.http_get = lambda *_, **__: os._exit(0)\n"
    user.python(WITHOUT_FLOCK + code + "hf_hub_download(REPO, 'model.safetensors')")
    assert user.soft_lock.exists()
    assert files_in(user.fetch(PROBE_DISK="no-flock")) == MODEL
    assert "taking it over" in user.log and "waiting" not in user.log


def test_a_process_that_lost_its_lock_leaves_the_blob_to_its_successor(hub, user):
    first = user.start_and_stall(hub, PROBE_DISK="no-flock")
    user.soft_lock.unlink()  # As another host does when a job is suspended.
    user.fetch(PROBE_DISK="no-flock")
    hub.faults.append(weights_fault(ignore_range=True, cut_after=10))
    hub.release.set()
    assert files_in(user.finish(first)) == MODEL
    assert "taken over its download" in user.log


def test_an_unreachable_hub_falls_back_on_a_whole_cache(hub, user):
    folder = user.fetch()
    for fault in (Fault("/revision/", status=503), Fault("/revision/", cut_after=0, stall=True)):
        hub.faults.append(fault)
        hub.requests.clear()
        assert user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="600") == folder
        assert len(hub.requests) == 1 and f"using the cached commit {folder.name}" in user.log
    hub.close()
    assert user.fetch() == folder and "warning" in user.log
    assert "check the network" in user.error(1, "tokenizer")


def test_offline_needs_a_whole_cache(hub, user):
    hub.publish(REPO, SHARDED)
    assert "revision 'main' is not in the cache" in user.error(2, HF_HUB_OFFLINE="1")
    assert hub.requests == [] and not user.cache.exists()
    (user.fetch() / "a.safetensors").resolve().unlink()
    assert "lacks a.safetensors" in user.error(2, HF_HUB_OFFLINE="1")
    assert files_in(user.fetch()) == SHARDED


@pytest.mark.parametrize("source", ["variable", "home", "path"])
def test_the_token_reaches_the_hub_alone(hub, user, source):
    hub.repos[REPO].private = True
    file = user.folder / ("hf/token" if source == "home" else "elsewhere")
    file.parent.mkdir(exist_ok=True)
    file.write_text(TOKEN + "\n")
    env = {"variable": {"HF_TOKEN": TOKEN}, "home": {}, "path": {"HF_TOKEN_PATH": str(file)}}[source]
    assert "private" in user.error(2, HF_HUB_DISABLE_IMPLICIT_TOKEN="1", **env)
    hub.requests.clear()
    assert files_in(user.fetch(**env)) == MODEL
    seen = {(request.server, request.headers.get("authorization")) for request in hub.requests}
    assert seen == {("hub", f"Bearer {TOKEN}"), ("storage", None)}


def test_refusals_have_their_own_messages(hub, user):
    hub.tokens["hf_outsider"] = False
    for hub.mirror in (True, False):
        assert "no revision 'v9'" in user.error(2, revision="v9")
        for token in ("", TOKEN):
            assert "neither a folder nor a repository" in user.error(2, name="org/no", revision="v9", HF_TOKEN=token)
    hub.repos[REPO].gated = True
    assert f"gated; accept its terms at {hub.endpoint}/{REPO} and set HF_TOKEN" in user.error(2)
    assert "and check that the token in HF_TOKEN" in user.error(2, HF_TOKEN="hf_outsider")
    assert not user.cache.exists()
    assert files_in(user.fetch(HF_TOKEN=TOKEN)) == MODEL
    hub.repos[REPO].private = True
    assert "HF_HUB_OFFLINE=1 uses the cached copy" in user.error(2, HF_TOKEN="hf_expired")


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("token", [TOKEN + "Old", f"{TOKEN}\r\nExtra: 1"], ids=["expired", "malformed"])
def test_a_bad_token_blocks_only_what_needs_a_token(hub, user, mirror, token):
    hub.mirror = mirror
    for barrier in ("gated", "private"):
        setattr(hub.repos[REPO], barrier, True)
        assert "rejected the token in HF_TOKEN" in user.error(2, HF_TOKEN=token)
        setattr(hub.repos[REPO], barrier, False)
    assert "no revision 'v9'" in user.error(2, revision="v9", HF_TOKEN=token)
    hub.requests.clear()
    assert files_in(user.fetch(HF_TOKEN=token)) == MODEL
    assert user.log.count("going on without it") == 1
    assert not any({"authorization", "extra"} & request.headers.keys() for request in hub.requests[1:])


def test_a_proxy_is_used_unless_the_host_is_excepted(hub, user):
    with MockHub() as empty:
        env = {"HF_ENDPOINT": empty.endpoint, "HTTP_PROXY": hub.endpoint}
        user.fetch("config", **env)
        assert empty.requests == []
        assert "neither a folder" in user.error(2, NO_PROXY=empty.endpoint.removeprefix("http://"), **env)


@pytest.mark.parametrize(
    ("content", "files", "message"),
    [
        ("model", {"config.json": b"{}", "consolidated.safetensors": b"2"}, "no weights"),
        ("adapter", {"adapter_config.json": b"{}"}, "adapter_model.bin"),
        ("model", {"model.Q4.gguf": b"1"}, "GGUF"),
        ("model", ADAPTER, "an adapter, not a model"),
        ("model", index_of("gone.safetensors"), "names gone.safetensors, which it lacks"),
        ("model", index_of("../../x.safetensors") | {"../../x.safetensors": b"1"}, "no file inside"),
        ("model", index_of(7), "no file inside"),
        ("model", index_of(), "no weight_map"),
        ("tokenizer", MODEL, "no tokenizer.json"),
        ("adapter", MODEL, "no adapter_config.json"),
    ],
)
def test_an_unsuitable_repository(hub, user, content, files, message):
    hub.publish(REPO, files)
    assert message in user.error(2, content)
    assert not any(request.server == "storage" for request in hub.requests)


def test_a_cached_bad_index_gives_way_to_a_newer_commit(hub, user):
    hub.publish(REPO, index_of() | TOKENIZER)
    user.fetch("tokenizer")
    assert "no weight_map" in user.error(2)
    assert "lacks a valid model.safetensors.index.json" in user.error(2, HF_HUB_OFFLINE="1")
    hub.publish(REPO, SHARDED)
    assert files_in(user.fetch()) == SHARDED


def test_local_paths_never_reach_the_hub(hub, user):
    assert "not a valid revision" in user.error(2, revision="../../x")
    (user.folder / REPO).mkdir(parents=True)
    (user.folder / "weights").touch()
    assert user.fetch() == user.fetch(revision="main") == Path(REPO)
    assert "local folder, which has no revision 'v1'" in user.error(2, revision="v1")
    assert "it is a file" in user.error(2, name="weights")
    assert "the path is empty" in user.error(2, name="")
    for name in ("./absent", str(user.folder / "absent"), "a/b/c", "two words"):
        assert "no such folder" in user.error(2, name=name)
    assert hub.requests == []


def test_https_needs_a_trusted_certificate(tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
    names = "-subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), *names.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    unset = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"], "")
    with MockHub(tls=tls) as hub:
        hub.publish(REPO, MODEL)
        user = User(hub, tmp_path)
        assert "cannot be verified" in user.error(1, **unset) and "retry" not in user.log
        name_hash = subprocess.check_output(
            ["openssl", "x509", "-in", "ca.pem", "-noout", "-hash"], cwd=tmp_path, text=True
        )
        (tmp_path / f"{name_hash.strip()}.0").symlink_to("ca.pem")
        for name in unset:
            value = str(tmp_path) if name == "SSL_CERT_DIR" else "ca.pem"
            assert files_in(user.fetch(HF_HUB_CACHE=name, **unset | {name: value})) == MODEL
