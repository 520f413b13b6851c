"""Runs the real peftrun command, alone or under mpirun."""

import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
# scripts/test-gpu and the GPU kit set these.
DEVICE = os.environ.get("PEFTRUN_TEST_DEVICE", "cpu")
GPUS = int(os.environ.get("PEFTRUN_TEST_GPUS", "0"))
HANG_SECONDS = int(os.environ.get("PEFTRUN_TEST_HANG_SECONDS", "300"))
# For a test that holds results to float32's rounding. `auto` is float32 on every CPU, and has 16 bits on a GPU.
FLOAT32 = {} if DEVICE == "cpu" else {"model.dtype": "float32"}
needs_the_program_file = pytest.mark.skipif(
    "EMULATOR_GPUS" in os.environ, reason="the peftrun on PATH is the emulator's launcher"
)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 1234\n"


def launcher(ranks):
    if DEVICE == "cuda" and ranks > GPUS:
        pytest.skip(f"needs {ranks} GPUs")
    return ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []


def environment(env=None):
    # Shared memory alone starts faster, and keeps the tests off the network.
    # UCX is then unused, and installing its memory hooks would be half of each process's start.
    settings = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm", "UCX_MEM_EVENTS": "no", "HF_HUB_OFFLINE": "1"}
    return {name: value for name, value in {**os.environ, **settings, **(env or {})}.items() if value is not None}


def start(command, env=None, cwd=None):
    return subprocess.Popen(
        [str(word) for word in command],
        env=environment(env),
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=HANG_SECONDS)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGTERM)
        pytest.fail(f"hung: {process.args}\n{process.communicate()[1]}")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def peftrun(*arguments, ranks=1, code=0, env=None, cwd=None):
    result = finish(start([*launcher(ranks), "peftrun", *arguments], env, cwd))
    assert result.returncode == code, result.stderr
    return result


def only_error(result):
    """The one error message that the job printed, with its following lines."""
    assert result.stderr.count("] error: ") == 1, result.stderr
    return result.stderr.split("] error: ")[1].split("\n-----")[0]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def edit_tensors(path, edit):
    tensors = load_file(path)
    edit(tensors)
    save_file(tensors, path)


def rename(old, new):
    """An edit for edit_tensors."""

    def edit(tensors):
        for name in list(tensors):
            tensors[name.replace(old, new)] = tensors.pop(name)

    return edit


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def hub_environment(hub, folder):
    """Reaches the mock hub alone, with a cache of its own."""
    return {"HF_HUB_OFFLINE": None, "HF_HUB_CACHE": None, "HF_TOKEN": None, **hub.environment(folder / "home")}


@dataclass
class Run:
    folder: Path
    result: subprocess.CompletedProcess

    def column(self, name):
        return [line[name] for line in read_jsonl(self.folder / "metrics.jsonl") if name in line]

    @property
    def losses(self):
        return self.column("loss")


class Job:
    """A config in a folder of its own. All but its paths and its device are the defaults.

    Settings and overrides are given as {"train.epochs": 2}.
    """

    def __init__(self, folder, model, rows, settings=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.data = write_jsonl(folder / "train.jsonl", rows)
        self.config = folder / "job.yaml"
        self.output = folder / "output"
        self.runs = 0
        sections = {}
        defaults = {
            "model.path": str(model),
            "data.train": str(self.data),
            "distributed.device": DEVICE,
            "output.dir": str(self.output),
        }
        for key, value in {**defaults, **(settings or {})}.items():
            section, name = key.split(".")
            sections.setdefault(section, {})[name] = json.loads(json.dumps(value, default=str))
        self.config.write_text(yaml.safe_dump(sections))

    def arguments(self, command, overrides=None, flags=()):
        pairs = [f"{key}={json.dumps(value, default=str)}" for key, value in (overrides or {}).items()]
        return [command, self.config, *pairs, *flags]

    def call(self, command, overrides=None, flags=(), **options):
        return peftrun(*self.arguments(command, overrides, flags), **options)

    def train(self, overrides=None, **options):
        """Trains into a new folder."""
        self.runs += 1
        folder = self.folder / f"run-{self.runs}"
        return Run(folder, self.call("train", {"output.dir": folder, **(overrides or {})}, **options))

    def evaluate(self, overrides=None, adapter=None, **options):
        flags = ["--json", *(["--adapter", adapter] if adapter else [])]
        return json.loads(self.call("eval", overrides, flags, **options).stdout)

    def refusal(self, overrides=None, flags=(), **options):
        """The message of a run that must exit 2 and write nothing."""
        result = self.call("train", overrides, flags, code=2, **options)
        assert not self.output.exists()
        assert result.stdout == ""
        return only_error(result)


class Float32Job(Job):
    """For comparisons with a float32 reference."""

    def __init__(self, folder, model, rows, settings=None):
        super().__init__(folder, model, rows, {**FLOAT32, **(settings or {})})
