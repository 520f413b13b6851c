"""A tiny training job under mpirun, and what must hold for its output folder whatever is done to the job."""

import hashlib
import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

TINY = Path(__file__).parents[2] / "tests" / "data" / "format-1"
STEPS = 12
SETTINGS = [f"train.max_steps={STEPS}", "output.save_every=2", "output.merged=true", "distributed.device=cpu"]
# Shared memory alone starts faster, and keeps the job off the network.
ONE_HOST = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm", "UCX_MEM_EVENTS": "no"}
HANG_SECONDS = 60
OWN_SETTINGS = {
    "distill": ["distill.teacher=model", "distill.max_tokens=4"],
    # Some checkpoints then lie between two steps on one batch.
    "grpo": ["grpo.rewards=[{regex: '[a-f]'}]", "grpo.max_tokens=6", "grpo.beta=0.1", "grpo.iterations=3"],
}


class Violation(Exception):
    """The job broke one of its promises."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Violation(message)


class Launch:
    """One start of the job. Its log is collected as it comes."""

    def __init__(self, output: Path, launcher: Sequence[str], settings: Sequence[str], env: Mapping[str, str]):
        self.pids = output.with_suffix(".pids")
        self.pids.write_text("")
        self.began = time.time()
        self.log = ""
        self._grown = threading.Condition()
        self._ended = False
        note_pid = ["sh", "-c", 'echo "$OMPI_COMM_WORLD_RANK $$" >>"$0"; exec "$@"', str(self.pids)]
        command = ["peftrun", "train", "job.yaml", f"output.dir={output}", *SETTINGS, *settings]
        self.process = subprocess.Popen(
            [*launcher, *note_pid, *command],
            cwd=TINY,
            env={**os.environ, **env},
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self.process.stdout or []:
            with self._grown:
                self.log += line
                self._grown.notify_all()
        with self._grown:
            self._ended = True
            self._grown.notify_all()

    def wait_for(self, pattern: str) -> None:
        """Until the log matches, or the job has ended."""
        with self._grown:
            self._grown.wait_for(lambda: self._ended or re.search(pattern, self.log), HANG_SECONDS)

    def ranks(self) -> dict[int, int]:
        """The process of each rank that has started."""
        return {int(rank): int(pid) for rank, pid in map(str.split, self.pids.read_text().splitlines())}

    def signal(self, rank: int, number: int) -> bool:
        """False if the rank has not started, or has ended."""
        try:
            os.kill(self.ranks()[rank], number)
        except (KeyError, ProcessLookupError):
            return False
        return True

    def finish(self) -> int:
        try:
            code = self.process.wait(HANG_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.terminate()
            raise Violation(f"the job hung:\n{self.log}") from None
        self._reader.join(HANG_SECONDS)
        return code

    def require_one_error(self, *parts: str) -> None:
        errors = re.findall(r"\] error: (.*)", self.log)
        require(
            len(errors) == 1 and all(part in errors[0] for part in parts), f"not one error with {parts}:\n{self.log}"
        )


def write_pairs(folder: Path, objective: str) -> list[str]:
    """Returns the settings of a job that trains an earlier adapter further, so that it saves any reference too."""
    letters = "abcdefghijklmnopqrstuv."
    model = {"type": "BPE", "vocab": {letter: i for i, letter in enumerate(letters)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "."}))
    pairs = [
        {"prompt": letters[i : i + 3], "chosen": letters[i + 3 : i + 6], "rejected": "v" * i} for i in range(1, 13)
    ]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    data = [f"data.train={folder / 'pairs.jsonl'}", f"tokenizer.path={folder}"]
    return [f"train.objective={objective}", "adapter.init_from=finished", *data, *OWN_SETTINGS.get(objective, [])]


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def process_state(pid: int) -> str:
    """The kernel's letter: T if it is stopped, and Z if it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def results(output: Path) -> dict[str, str]:
    """Those that are there, of the files that must equal an unbroken run's."""
    files = [*output.glob("adapter_*"), *output.glob("merged/*"), *output.glob("checkpoints/step-*/*.safetensors")]
    return {str(path.relative_to(output)): digest(path) for path in files}


def curve(output: Path) -> list[tuple[int, float]]:
    lines = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line.get("loss", line.get("eval_loss"))) for line in lines]


def train_alone(output: Path) -> Path:
    """Trains on one rank, whose curve every other launch must give."""
    launch = Launch(output, ["mpirun", "-n", "1"], [], ONE_HOST)
    require(launch.finish() == 0, launch.log)
    return output


def require_same_curve(alone: Path, output: Path, label: str) -> None:
    distance = max(abs(one[1] - two[1]) for one, two in zip(curve(alone), curve(output), strict=True))
    print(f"{label}: within {distance:.1e} of one rank", flush=True)
    require(distance < 1e-4, "the curves differ")


class Bench:
    """Runs the job again and again in one folder, and compares what it leaves with an unbroken run."""

    def __init__(self, scratch: Path, ranks: int, objective: str):
        scratch.mkdir()
        self.scratch, self.ranks = scratch, ranks
        self.settings = [] if objective == "sft" else write_pairs(scratch, objective)
        self.runs = 0
        self.start_afresh()
        began = time.monotonic()
        launch = self.launch(f"output.keep={STEPS}")
        marks = []
        for pattern in ["training for", "merging onto"]:
            launch.wait_for(pattern)
            marks.append(time.monotonic())
        require(launch.finish() == 0, launch.log)
        self.startup_seconds, self.training_seconds = marks[0] - began, marks[1] - marks[0]
        self.expected, self.expected_curve = results(self.output), curve(self.output)
        self.start_afresh()

    def start_afresh(self) -> None:
        self.runs += 1
        self.output = self.scratch / f"run-{self.runs}"
        self.saved_step = 0

    def launch(self, *settings: str, env: Mapping[str, str] | None = None) -> Launch:
        launcher = ["mpirun", "--oversubscribe", "-n", str(self.ranks)]
        return Launch(self.output, launcher, [*self.settings, *settings], {**ONE_HOST, **(env or {})})

    def check_folder(self, launch: Launch) -> None:
        """No checkpoint is lost or damaged, and nothing under a final name is partial."""
        require("damaged" not in launch.log, launch.log)
        folders = list(self.output.glob("checkpoints/step-*"))
        for folder in folders:
            for checksum, name in map(str.split, (folder / "SHA256SUMS").read_text().splitlines()):
                require(digest(folder / name) == checksum, f"{folder / name} is damaged")
        newest = max((int(folder.name.removeprefix("step-")) for folder in folders), default=0)
        announced = [int(step) for step in re.findall(r"saved \S+step-(\d+)", launch.log)]
        require(newest >= max([self.saved_step, *announced]), f"a checkpoint was lost:\n{launch.log}")
        self.saved_step = newest
        found = results(self.output)
        require(found.items() <= self.expected.items(), f"{self.output} differs from the unbroken run's")
        merged = {name for name in self.expected if name.startswith("merged/")}
        require(merged <= found.keys() or not (self.output / "merged").exists(), "the merged model is partial")

    def check_finished(self) -> None:
        wanted = {name for name in self.expected if not name.startswith("checkpoints/")}
        require(wanted <= results(self.output).keys(), f"{self.output} lacks some results")
        require(curve(self.output) == self.expected_curve, f"{self.output} has another curve")
        leftovers = [str(path) for path in self.output.rglob("*.peftrun-*")]
        require(not leftovers, f"these are left over: {leftovers}")
        self.start_afresh()

    def recover(self) -> None:
        """The same command must reach the unbroken run's bytes."""
        launch = self.launch()
        require(launch.finish() == 0, launch.log)
        self.check_folder(launch)
        self.check_finished()
