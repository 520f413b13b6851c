"""A run takes all its files from one commit, whatever a mirror serves and however a branch moves."""

import json
import shutil
import sys

import pytest
import python_stack as stack
from harness import Job, contents, edit_json, finish, hub_environment, only_error, peftrun, start
from mock_hub import Fault, MockHub

MODEL = "org/tiny"
DATASET = "org/rows"
EVERYWHERE = {"revision", "tree", "resolve"}


def rows_file(count):
    return {"train.jsonl": b'{"text": "some words"}\n' * count}


@pytest.fixture
def hub(tiny_model):
    with MockHub() as mock:
        mock.publish_folder(MODEL, tiny_model)
        mock.publish(f"datasets/{DATASET}", rows_file(3))
        yield mock


@pytest.fixture
def env(hub, tmp_path):
    return hub_environment(hub, tmp_path)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, MODEL, [], {"data.train": DATASET, "data.eval": {"path": DATASET, "split": "train"}})


def move_main(hub, repo_id, after, changed):
    """Publishes a commit with the `changed` files, once a request's "METHOD path" has held all the words `after`."""

    def move(request):
        if all(word in f"{request.method} {request.path}" for word in after):
            hub.after_answer = lambda _: None
            repo = hub.repos[repo_id]
            hub.publish(repo_id, repo.commits[repo.refs["main"]] | changed)

    hub.after_answer = move


def other_config(model):
    """As long as the model's own, so that its size does not give it away."""
    text = (model / "config.json").read_bytes()
    assert b"1e-06" in text
    return {"config.json": text.replace(b"1e-06", b"1e-02")}


def listings(hub, repo_id):
    return [request.path.split("/")[-1] for request in hub.requests if f"{repo_id}/revision/" in request.path]


def snapshots(tmp_path):
    return sorted(path.name for path in tmp_path.glob("home/hub/*/snapshots/*"))


@pytest.mark.parametrize(
    ("refused", "mirror", "names_commits"),
    [({"revision"}, True, True), (EVERYWHERE, False, True), (EVERYWHERE, True, False)],
)
def test_a_mirror_that_knows_commits_only_by_name_serves_a_whole_run(
    hub, env, job, tiny_model, refused, mirror, names_commits
):
    hub.refuses_ids_in, hub.mirror, hub.names_commits = refused, mirror, names_commits
    run = job.train(env=env, ranks=2)
    if names_commits:
        assert listings(hub, MODEL) == ["main"]
        assert listings(hub, DATASET) == ["main"] * (2 if "tree" in refused else 1)  # A tree names no commit.
    hub.close()
    local = job.train({"model.path": tiny_model}, env=env | {"HF_HUB_OFFLINE": "1"})
    assert run.column("eval_loss") == pytest.approx(local.column("eval_loss"), abs=1e-5)
    assert job.evaluate(env=env | {"HF_HUB_OFFLINE": "1"})["loss"] == pytest.approx(run.column("eval_loss")[0])


def test_such_a_mirror_serves_a_given_commit_while_main_is_at_it(hub, env, job, tiny_model, tmp_path):
    hub.refuses_ids_in = EVERYWHERE
    commit = hub.repos[MODEL].refs["main"]
    job.evaluate({"model.revision": commit}, env=env)
    hub.publish_folder(MODEL, tiny_model)
    env = hub_environment(hub, tmp_path / "again")
    assert f"no revision '{commit}'" in job.refusal({"model.revision": commit}, env=env)


def test_a_run_that_fell_back_on_its_cache_completes_that_commit_by_name(hub, env, job):
    job.call("plan", env=env)
    hub.refuses_ids_in = EVERYWHERE
    hub.faults.append(Fault(f"{MODEL}/revision/main", status=503))
    assert "using the cached commit" in job.train(env=env).result.stderr


def test_a_branch_that_moves_changes_nothing_in_a_run(hub, env, job, tiny_model, tmp_path):
    first = sorted(repo.refs["main"] for repo in hub.repos.values())
    move_main(hub, MODEL, [f"{MODEL}/revision/"], other_config(tiny_model))
    job.evaluate({"tokenizer.path": MODEL}, env=env)
    assert snapshots(tmp_path) == first

    move_main(hub, f"datasets/{DATASET}", [f"{DATASET}/revision/"], rows_file(5))
    assert "3 training and 3 evaluation examples" in job.call("prepare", env=env).stdout
    assert "5 training and 5 evaluation examples" in job.call("prepare", env=env).stdout


def test_a_merge_takes_its_config_and_weights_from_one_commit(hub, env, tiny_model, tmp_path):
    adapter = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "adapter")
    peftrun("merge", adapter, "--output", tmp_path / "expected")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=MODEL)
    other = shutil.copytree(tiny_model, tmp_path / "other")
    stack.make_model(other, initializer_range=0.3)
    move_main(hub, MODEL, ["/revision/"], contents(other))
    peftrun("merge", adapter, "--output", tmp_path / "merged", env=env)
    assert contents(tmp_path / "merged") == contents(tmp_path / "expected")


@pytest.mark.parametrize("names_commits", [True, False])
@pytest.mark.parametrize("after", [["/revision/main"], ["HEAD", "/main/config.json"]], ids=["listing", "file's HEAD"])
def test_a_branch_that_moves_on_such_a_mirror_ends_the_run_and_spoils_no_cache(
    hub, env, job, tiny_model, tmp_path, names_commits, after
):
    hub.refuses_ids_in, hub.mirror, hub.names_commits = EVERYWHERE, True, names_commits
    first = hub.repos[MODEL].refs["main"]
    move_main(hub, MODEL, after, other_config(tiny_model))
    message = only_error(job.call("eval", env=env, code=1))
    assert f"another commit than {first}" in message and "run again" in message
    assert snapshots(tmp_path) == []

    job.evaluate(env=env)
    [config] = tmp_path.glob("home/hub/models*/snapshots/*/config.json")
    assert json.loads(config.read_text())["rms_norm_eps"] == 1e-2
    blobs = [path for path in tmp_path.glob("home/hub/models*/blobs/*") if path.suffix != ".incomplete"]
    assert sum(path.read_bytes() == config.read_bytes() for path in blobs) == 1


def test_a_data_sets_list_of_files_by_name_is_of_its_commit(hub, env, job):
    hub.refuses_ids_in = EVERYWHERE
    move_main(hub, f"datasets/{DATASET}", [f"{DATASET}/revision/"], {"train-2.jsonl": b'{"text": "more"}\n'})
    assert "another commit" in only_error(job.call("prepare", env=env, code=1))
    assert "4 training" in job.call("prepare", env=env).stdout


def test_a_data_set_is_shared_with_huggingface_hub_by_its_list_of_files(hub, env, job):
    def download(**options):
        code = f"import huggingface_hub as h; h.snapshot_download({DATASET!r}, repo_type='dataset', **{options})"
        return finish(start([sys.executable, "-c", code], env))

    hub.publish(f"datasets/{DATASET}", rows_file(3) | {"train-2.jsonl": b'{"text": "more"}\n'})
    assert download(allow_patterns="train.jsonl").returncode == 0
    message = only_error(job.call("prepare", env=env | {"HF_DATASETS_OFFLINE": "1"}, code=2))
    assert "lacks train-2.jsonl, and HF_DATASETS_OFFLINE is set" in message

    hub.publish(f"datasets/{DATASET}", rows_file(4) | {"test.jsonl": b'{"text": "more"}\n'})
    assert "4 training" in job.call("prepare", env=env | {"HF_TOKEN": "hf_expired"}).stdout
    assert "1 file(s) are missing (test.jsonl)" in download(local_files_only=True).stderr


def test_another_host_takes_the_commit_that_rank_0_resolved(hub, tiny_model, tmp_path):
    def fetch_on(host, commit):
        return finish(start(["probe_hub", "model", MODEL, "main", commit], hub_environment(hub, tmp_path / host)))

    first, second = hub.repos[MODEL].refs["main"], hub.publish_folder(MODEL, tiny_model)
    assert fetch_on("a", first).stdout.endswith(f"/snapshots/{first}\n")
    assert listings(hub, MODEL) == [first]
    assert (tmp_path / "a/home/hub/models--org--tiny/refs/main").read_text() == first
    hub.refuses_ids_in = EVERYWHERE
    assert fetch_on("b", second).stdout.endswith(f"/snapshots/{second}\n")
    assert f"another commit than {first}" in fetch_on("c", first).stderr
