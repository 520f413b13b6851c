import functools
import os
import shutil

import pytest

pytest.register_assert_rewrite("harness", "parity_cases", "python_stack")
# These need scripts/test-emulated.
collect_ignore = [] if "EMULATOR_GPUS" in os.environ else ["emulated"]


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory):
    """Keeps every run out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PEFTRUN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    import python_stack

    return python_stack.make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def chat_model(tiny_model, tmp_path_factory):
    import dialect_jobs

    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(dialect_jobs.TEMPLATE)
    return folder


@pytest.fixture
def job(tiny_model, tmp_path):
    """Two steps on eight rows."""
    import harness
    import python_stack

    return harness.Job(tmp_path, tiny_model, python_stack.token_rows(8), {"train.batch_size": 4})


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """Gives a parity case by its name, trained once."""
    import parity_cases

    return functools.cache(
        lambda name: parity_cases.Reference(parity_cases.CASES[name], tmp_path_factory.mktemp("parity"))
    )
