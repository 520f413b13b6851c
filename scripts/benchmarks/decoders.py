"""Times greedy decoding in peftrun and in its peers, alike: from one token's arrival to a later one's."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import workbench

WARM_TOKENS = 4  # The first comes from the prefill, and the next load kernels and grow buffers.


@dataclass(frozen=True)
class Decoding:
    prompts: Path  # Rows of token ids, all of one length.
    count: int  # Of those rows.
    timed_tokens: int  # For each prompt.

    @staticmethod
    def of_random_prompts(folder: Path, count: int, length: int, vocabulary: int, timed_tokens: int) -> "Decoding":
        prompts = workbench.write_rows(folder / f"prompts-{count}.jsonl", count, length, vocabulary)
        return Decoding(prompts, count, timed_tokens)

    @property
    def tokens(self) -> int:
        return WARM_TOKENS + self.timed_tokens

    def rate(self, arrivals: Sequence[float]) -> float:
        """Tokens a second over all prompts, from the time at which each step's tokens came."""
        if len(arrivals) != self.tokens:
            raise RuntimeError(f"decoding took {len(arrivals)} steps, and {self.tokens} were asked for")
        return self.count * self.timed_tokens / (arrivals[-1] - arrivals[WARM_TOKENS - 1])

    def time_peftrun(self, model: Path, settings: Mapping[str, object]) -> float:
        """The base needs workbench.write_tokenizer(). The first prompt's text is printed as it grows, and the
        others' at once after it, provided that they were in its batch."""
        command = ["peftrun", "generate", str(model), "--prompts", str(self.prompts), "--raw"]
        command += [f"--max-tokens={self.tokens}", *workbench.overrides(settings)]
        arrivals: list[float] = []
        with tempfile.TemporaryFile("w+") as log:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, bufsize=0) as run:
                assert run.stdout
                while text := run.stdout.read(1 << 16):
                    arrivals += [time.monotonic() for _ in range(text.count(b","))]
            if run.returncode != 0 or len(arrivals) != self.count * self.tokens:
                log.seek(0)
                raise RuntimeError(f"generate gave {len(arrivals)} tokens and exit code {run.returncode}: {log.read()}")
        # Any later batch's time counts too.
        return self.rate([*arrivals[: self.tokens - 1], arrivals[-1]])


def peer_command(script: str, model: Path, works: Sequence[Decoding], *flags: str) -> list[object]:
    """Such a script prints a line of arrivals for each file of prompts. They all decode as many tokens."""
    files = [work.prompts for work in works]
    return [sys.executable, Path(__file__).with_name(script), model, *files, f"--tokens={works[0].tokens}", *flags]


def peer_rates(stdout: str, works: Sequence[Decoding]) -> list[float]:
    lines = [json.loads(line) for line in stdout.splitlines() if line.startswith("{")]
    return [work.rate(line["arrivals"]) for work, line in zip(works, lines, strict=True)]
