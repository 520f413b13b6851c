"""What a stage works with: the machine, a place for results, and the models that the stages share."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import workbench
from workbench import Shape

from gpu_kit.results import Results

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Sizes:
    dense: tuple[str, Shape]
    experts: tuple[str, Shape]
    length: int  # Of a full example.
    small_memory: str  # A limit at which the planner must economize.


SIZES = {
    "cuda": Sizes(
        ("Llama 3.1 8B", workbench.SHAPES["llama-3.1-8b"]),
        # All 48 would take 61 GB of disk, and as much of the GPU for the peer, which cannot quantize experts.
        ("Qwen3-30B-A3B, 12 of its 48 blocks", replace(workbench.SHAPES["qwen3-30b-a3b"], layers=12)),
        length=2048,
        small_memory="16GiB",
    ),
    "cpu": Sizes(
        ("A tiny Llama", Shape(128, 256, 2, 4, 2, 1024, tied=False)),
        ("A tiny Qwen3 with experts", Shape(64, 64, 2, 4, 2, 1024, tied=False, experts=8, stated_head_size=32)),
        length=128,
        small_memory="1GiB",
    ),
}


def last_line(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if re.search(r"\w", line)]
    return lines[-1] if lines else ""


def cause_in(text: str) -> str:
    """The line of a failed command's output that tells most."""
    lines = text.splitlines()
    errors = [
        line for line in lines if re.search(r"error: |Error: |^peftrun: |^FAILED |SUMMARY: [1-9]|^assertions:", line)
    ]
    return errors[0].strip() if errors else last_line(text)


def describe_settings(plan: Any) -> str:
    return ", ".join(f"{key} {value}" for key, value in plan["settings"].items())


class Stage(Results):
    def __init__(self, device: str, gpus: int, scratch: Path, results: Path) -> None:
        super().__init__(results)
        self.device = device
        self.gpus = gpus
        self.scratch = scratch
        self.sizes = SIZES[device]
        self.dtype = "bfloat16" if device == "cuda" else "float32"  # Of what is timed.

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A failure inside becomes a failed check, and the stage goes on."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.check(name, "FAIL", str(error).partition("\n")[0] or repr(error))

    def run(self, command: Sequence[object], label: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
        """Its output also goes to the stage's log as it comes, behind `label`."""

        def copy(stream: Iterable[str]) -> str:
            lines = []
            for line in stream:
                lines.append(line)
                print(label + line.rstrip("\n") + "\n", end="", flush=True)
            return "".join(lines)

        words = [str(word) for word in command]
        print(f"{label}$ {shlex.join(words)}\n", end="", flush=True)
        pipe, environment = subprocess.PIPE, os.environ | variables
        with subprocess.Popen(words, env=environment, stdout=pipe, stderr=pipe, errors="replace") as process:
            assert process.stdout and process.stderr
            with ThreadPoolExecutor() as pool:
                stdout, stderr = pool.map(copy, [process.stdout, process.stderr])
        print(f"{label}[exit code {process.returncode}]\n", end="", flush=True)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def run_job(self, program: Sequence[object], settings: Mapping[str, object], *flags: str) -> str:
        """Gives the stdout of a program that takes a config, and raises if it fails."""
        result = self.run([*program, *workbench.job_arguments(self.scratch / "output", settings), *flags])
        if result.returncode != 0:
            raise RuntimeError(f"exit code {result.returncode}: {cause_in(result.stderr)}")
        return result.stdout

    def plan(self, settings: Mapping[str, object]) -> Any:
        return json.loads(self.run_job(["peftrun", "plan"], settings, "--json"))

    def train(self, settings: Mapping[str, object], wrapper: Sequence[object] = ()) -> tuple[str, list[Any]]:
        """Gives the summary and the lines of the metrics."""
        summary = self.run_job([*wrapper, "peftrun", "train"], settings, "--overwrite")
        metrics = self.scratch / "output/metrics.jsonl"
        print(metrics.read_text(), flush=True)
        return summary, workbench.read_jsonl(metrics)

    def check_command(self, name: str, command: Sequence[object], *expected: str, **variables: str) -> None:
        """It must exit with 0, and its output must match each of the regexes `expected`."""
        with self.attempt(name):
            result = self.run(command, f"[{name}] ", **variables)
            output = result.stdout + result.stderr
            if result.returncode == 0 and all(re.search(pattern, output) for pattern in expected):
                self.check(name, "pass", last_line(result.stdout))
            else:
                self.check(name, "FAIL", f"exit code {result.returncode}: {cause_in(output)}")

    def check_tests(self, *tests: str) -> None:
        """Runs these of tests/e2e, each of which becomes a check."""
        options = ["-q", "-p", "gpu_kit.pytest_plugin", f"--basetemp={self.scratch / 'pytest'}"]
        failures = self.count_failures()
        paths = [ROOT / "tests/e2e" / test for test in tests]
        result = self.run([sys.executable, "-m", "pytest", *options, *paths], GPU_KIT_RESULTS=str(self.file))
        if result.returncode != 0 and self.count_failures() == failures:
            self.check("pytest", "FAIL", f"exit code {result.returncode}: {cause_in(result.stdout + result.stderr)}")

    def model(self, shape: Shape) -> Path:
        """With random weights, written once for all stages."""
        folder = self.scratch / f"{shape.model_type}-{shape.hidden}x{shape.layers}"
        if not (folder / "model.safetensors.index.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            workbench.write_model(folder, shape, self.device)
            torch.cuda.empty_cache()
        return folder
