"""scripts/quickstart reaches its model before it builds. Here the build is a folder that cannot be made."""

import pytest
from harness import ROOT, finish, hub_environment, start
from mock_hub import Fault, MockHub

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = {"config.json": b"{}", "model.safetensors": b"weights" * 50_000}
TOKEN = "hf_mockToken"


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.publish(MODEL, FILES)
        mock.tokens[TOKEN] = True
        yield mock


@pytest.fixture
def quickstart(hub, tmp_path):
    """Gives "build" if the script went on to that, and else its exit code and message."""
    (tmp_path / "file").touch()
    settings = hub_environment(hub, tmp_path) | {"PEFTRUN_BUILD_DIR": str(tmp_path / "file/build")}

    def run(*arguments, **env):
        result = finish(start([ROOT / "scripts/quickstart", *arguments], settings | env))
        assert TOKEN not in result.stderr
        return "build" if "mkdir" in result.stderr else f"{result.returncode}: {result.stderr.splitlines()[-1]}"

    return run


def test_a_fault_of_the_network_shows_before_the_build(hub, quickstart):
    assert quickstart() == "build"
    assert hub.bytes_sent() == 1
    hub.faults += [Fault("/revision/", status=503), Fault("safetensors", server="storage", ignore_range=True)]
    assert quickstart() == "build"
    hub.faults.append(Fault("safetensors", server="storage", status=407))
    assert quickstart().startswith("1: peftrun set-up: the hub answers with HTTP 407")
    with MockHub() as gone:
        hub.storage = gone.storage
    assert quickstart().startswith("1: peftrun set-up: cannot reach the hub or its storage")
    hub.close()
    assert quickstart().startswith("1: peftrun set-up: cannot reach the hub")


def test_a_commit_is_reached_by_its_id_or_as_main(hub, quickstart):
    first, second = hub.repos[MODEL].refs["main"], hub.publish(MODEL, FILES)
    assert quickstart(f"model.revision={first}") == "build"
    hub.refuses_ids_in = {"revision", "resolve"}
    assert quickstart(f"model.revision={second}") == "build"
    assert f"refuses revision '{first}'" in quickstart(f"model.revision={first}")


def test_it_reaches_the_model_of_the_overrides_with_the_users_token(hub, quickstart, tmp_path):
    assert quickstart(HF_TOKEN="hf_expired") == "build"
    hub.publish("org/gated", FILES, ref="refs/pr/1")
    hub.repos["org/gated"].gated = True
    overrides = ["model.path='org/gated'", "model.revision=refs/pr/1"]
    assert quickstart(*overrides).startswith("2: peftrun set-up: the hub refuses revision 'refs/pr/1' of org/gated")
    assert quickstart(*overrides, HF_TOKEN=TOKEN) == quickstart(*overrides, HUGGING_FACE_HUB_TOKEN=TOKEN) == "build"
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text(TOKEN + "\n")
    assert quickstart(*overrides) == "build"
    assert not any("authorization" in request.headers for request in hub.requests if request.server == "storage")
    assert "HTTP 404" in quickstart("model.revision=v9")
    assert "no such folder" in quickstart("model.path=./absent")


def test_a_folder_or_a_cached_model_needs_no_hub(hub, quickstart, tmp_path):
    assert "HF_HUB_OFFLINE is set" in quickstart(HF_HUB_OFFLINE="1")
    assert finish(start(["probe_hub", "model", MODEL], hub_environment(hub, tmp_path))).returncode == 0
    hub.close()
    assert quickstart() == quickstart(HF_HUB_OFFLINE="1") == "build"
    assert quickstart(f"model.path={tmp_path}") == "build"
