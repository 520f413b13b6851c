"""`peftrun push`, against the mock hub alone."""

import json
import shutil
import subprocess
import sys

import families
import pytest
from harness import Job, contents, edit_json, environment, hub_environment, only_error, peftrun
from mock_hub import SIGNATURE, Fault
from mock_uploads import TOKEN, WritableHub
from python_stack import token_rows

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("push"), tiny_model, token_rows(4), {"output.merged": True})
    job.call("train")
    return job.output


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "output")


@pytest.fixture
def hub():
    with WritableHub() as mock:
        yield mock


@pytest.fixture
def push(hub, tmp_path):
    def call(*arguments, env=None, **options):
        env = hub_environment(hub, tmp_path) | {"HF_TOKEN": TOKEN} | (env or {})
        result = peftrun("push", *arguments, env=env, **options)
        assert "5ecret" not in result.stdout + result.stderr
        assert not [each for each in hub.requests if SIGNATURE in each.path and "authorization" in each.headers]
        return result

    return call


def shared(folder):
    return {name: content for name, content in contents(folder).items() if name != "metrics.jsonl"}


def writes(hub):
    """What was sent, but for the commit's message and the order of its files."""

    def parsed(request):
        lines = [json.loads(line) for line in request.content.splitlines()]
        if "preupload" in request.path:
            lines = lines[0]["files"]
        return sorted(json.dumps(line, sort_keys=True) for line in lines if line.get("key") != "header")

    return {
        (each.method, each.path, "authorization" in each.headers): (
            each.content if each.server == "storage" else parsed(each)
        )
        for each in hub.requests
        if each.method != "GET"
    }


def test_it_sends_what_huggingface_hub_sends_and_nothing_else_of_the_folder(folder, hub, push, tmp_path):
    expected = shared(folder)
    hub.part_bytes = len(expected[WEIGHTS]) // 11
    for stray in ["train.jsonl", ".env", "wandb/log.json", "trial-1/adapter_config.json", "optimizer.bin"]:
        (folder / stray).parent.mkdir(exist_ok=True)
        (folder / stray).write_text("mine")
    result = push(folder, "me/tiny")
    assert hub.files("me/tiny") == expected and hub.repos["me/tiny"].private
    left_out = ".env, checkpoints/, merged/, metrics.jsonl, optimizer.bin, runs/, train.jsonl, trial-1/, wandb/"
    assert f"Left out: {left_out}\n" in result.stdout
    assert "local paths can be read in adapter_config.json, peftrun.json, README.md" in result.stderr

    program = (
        "import sys, huggingface_hub as hub; hub.create_repo('me/tiny', private=True); "
        "hub.upload_folder(repo_id='me/tiny', folder_path=sys.argv[1], allow_patterns=sys.argv[2:])"
    )
    shutil.rmtree(folder / "trial-1")
    with WritableHub() as other:
        other.part_bytes = hub.part_bytes
        env = environment(hub_environment(other, tmp_path) | {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"})
        subprocess.run([sys.executable, "-c", program, folder, *expected], env=env, check=True)
        assert other.files("me/tiny") == expected
        assert writes(other) == writes(hub)


def test_a_cut_upload_commits_nothing_and_is_repeated_without_sending_a_file_twice(folder, hub, push):
    hub.faults += [Fault("/whole/", "PUT", status=403), Fault("/commit/", "POST", status=400)]
    push(folder, "tiny", code=1)
    assert hub.files("me/tiny") == {}

    stored = hub.bytes_stored()
    hub.faults.append(Fault("/commit/", "POST", cut_after=3))  # It is made, but the answer is lost.
    push(folder, "tiny")
    assert "is already at" in push(folder, "tiny").stdout
    assert hub.files("me/tiny") == shared(folder)
    assert (hub.bytes_stored(), len(hub.repos["me/tiny"].commits)) == (stored, 2)


def test_a_model_replaces_an_earlier_one_but_no_adapter(folder, hub, push):
    hub.publish("me/model", {"model-00001-of-00009.safetensors": b"old", "notes.txt": b"mine"})
    result = push(folder / "merged", "me/model", "--public", ranks=2)
    assert hub.files("me/model") == contents(folder / "merged") | {"notes.txt": b"mine"}
    assert "Removed, as part of an earlier model: model-00001-of-00009.safetensors" in result.stdout
    assert "holds a model" in only_error(push(folder, "me/model", "--public", code=2))


def test_the_repository_is_public_just_when_asked(folder, hub, push):
    hub.publish("me/tiny", {"rows.jsonl": b"mine"})
    assert "is public, so nothing was uploaded" in only_error(push(folder, "me/tiny", code=2))
    hub.repos["me/tiny"].private = True
    assert "would also publish rows.jsonl" in only_error(push(folder, "me/tiny", "--public", code=2))
    assert hub.objects == {} and hub.repos["me/tiny"].private
    hub.publish("me/tiny", {})
    assert "now public" in push(folder, "me/tiny", "--public").stdout
    assert not hub.repos["me/tiny"].private


def test_denied_access_names_the_token_and_not_its_value(folder, hub, push):
    assert "needs a token" in only_error(push(folder, "me/tiny", env={"HF_TOKEN": None}, code=2))
    assert "HF_TOKEN is not valid" in only_error(push(folder, "me/tiny", env={"HF_TOKEN": "hf_old5ecret"}, code=2))
    assert "may write there" in only_error(push(folder, "you/tiny", code=2))
    (folder / "README.md").write_text("---\nbase_model: /models/tiny\n---\n")
    assert '"base_model" is not valid' in only_error(push(folder, "me/tiny", code=2))
    assert hub.repos == {}


def test_an_unfinished_or_damaged_result_is_refused_before_any_request(folder, hub, push):
    def refusal(path):
        return only_error(push(path, "me/tiny", code=2))

    assert WEIGHTS in push(folder, "me/tiny", "--dry-run").stdout
    assert "is a checkpoint" in refusal(folder / "checkpoints" / "step-1")
    assert "neither an adapter nor a model" in refusal(folder / "runs")
    for weights in [folder / WEIGHTS, next((folder / "merged").glob("*.safetensors"))]:
        content = weights.read_bytes()
        weights.write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
        assert "no longer as the" in refusal(weights.parent)
    edit_json(folder / "peftrun.json", finished=False)
    assert "not finished" in refusal(folder)
    assert hub.requests == []


def test_a_run_on_layers_that_few_blocks_have_is_not_taken_for_incomplete(tmp_path, push):
    kinds = ["linear_attention", "linear_attention", "full_attention", "linear_attention"]
    model = families.make_model(tmp_path / "model", "qwen3_5_text", layer_types=kinds)
    run = Job(tmp_path, model, token_rows(4), {"adapter.targets": ["q_proj"]}).train()
    assert "--base MODEL` will tell" in peftrun("inspect-adapter", run.folder, code=1).stdout
    assert WEIGHTS in push(run.folder, "me/tiny", "--dry-run").stdout
