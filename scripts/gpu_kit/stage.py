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
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import torch
import workbench
from workbench import Shape

ROOT = Path(__file__).resolve().parents[2]

Verdict = Literal["pass", "FAIL", "skipped"]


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
        ("A tiny Qwen3 with experts", Shape(64, 64, 2, 4, 2, 1024, tied=False, experts=8, qwen3_head_size=32)),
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


class Stage:
    """Each result goes to a file at once, so that a stage which is stopped keeps what it has found."""

    def __init__(self, device: str, gpus: int, scratch: Path, results: Path) -> None:
        self.device = device
        self.gpus = gpus
        self.scratch = scratch
        self.sizes = SIZES[device]
        self._results = results

    def _record(self, entry: Mapping[str, object]) -> None:
        with self._results.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def results(self) -> list[Any]:
        return workbench.read_jsonl(self._results) if self._results.exists() else []

    def check(self, name: str, verdict: Verdict, detail: str = "") -> None:
        print(f"{verdict}: {name}: {detail}", flush=True)
        self._record({"table": "", "row": {"Check": name, "Result": verdict, "Detail": detail}})

    def figures(self, table: str, row: Mapping[str, object]) -> None:
        self._record({"table": table, "row": row})

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A failure inside becomes a failed check, and the stage goes on."""
        try:
            yield
        except (Exception, SystemExit) as error:  # workbench exits when a command fails.
            traceback.print_exc()
            first, _, rest = str(error).partition("\n")
            self.check(name, "FAIL", f"{first or repr(error)} {cause_in(rest)}")

    def run(self, command: Sequence[object], **variables: str) -> subprocess.CompletedProcess[str]:
        """Its output also goes to the stage's log."""
        words = [str(word) for word in command]
        print(f"$ {shlex.join(words)}", flush=True)
        result = subprocess.run(words, env=os.environ | variables, capture_output=True, errors="replace", check=False)
        print(f"{result.stdout}{result.stderr}[{shlex.join(words)} exited with {result.returncode}]", flush=True)
        return result

    def check_command(self, name: str, command: Sequence[object], *expected: str, **variables: str) -> None:
        """It must exit with 0, and its output must match each of the regexes `expected`."""
        with self.attempt(name):
            result = self.run(command, **variables)
            output = result.stdout + result.stderr
            if result.returncode == 0 and all(re.search(pattern, output) for pattern in expected):
                self.check(name, "pass", last_line(result.stdout))
            else:
                self.check(name, "FAIL", f"exit code {result.returncode}: {cause_in(output)}")

    def check_tests(self, *tests: str) -> None:
        """Runs these of tests/e2e. What a test gives to record_property is its detail."""
        results = self.scratch / "junit.xml"
        results.unlink(missing_ok=True)
        options = [f"--junitxml={results}", "-o", "junit_family=xunit1", f"--basetemp={self.scratch / 'pytest'}"]
        result = self.run(
            [sys.executable, "-m", "pytest", "-q", *options, *(ROOT / "tests/e2e" / test for test in tests)]
        )
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
        failures = 0
        for case in cases:
            name = case.attrib["name"].removeprefix("test_").replace("_", " ")
            details = [f"{item.attrib['name']} {item.attrib['value']}" for item in case.iter("property")]
            problems = [item for item in case if item.tag in ("failure", "error", "skipped")]
            details += [item.attrib["message"].split("\n")[0] for item in problems]
            verdict: Verdict = "pass" if not problems else "skipped" if problems[0].tag == "skipped" else "FAIL"
            failures += verdict == "FAIL"
            self.check(name, verdict, "; ".join(details))
        if result.returncode != 0 and not failures:
            self.check("pytest", "FAIL", f"exit code {result.returncode}: {cause_in(result.stdout + result.stderr)}")

    def model(self, shape: Shape) -> Path:
        """With random weights, written once for all stages."""
        folder = self.scratch / f"{shape.model_type}-{shape.hidden}x{shape.layers}"
        if not (folder / "model.safetensors.index.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            workbench.write_model(folder, shape, self.device)
            torch.cuda.empty_cache()
        return folder
