"""Tokenizes GSM8K, and ten times as much, with `peftrun prepare` and with Hugging Face's tokenizers, on all cores.

peftrun's time is that of the whole command with an empty cache, less that of the same command on one row. So it
includes reading, parsing, hashing and writing the cache. The peer is timed on its fastest call alone,
encode_batch_fast, with the texts already in memory.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gsm8k
import huggingface_hub
import tokenizers
import workbench

# Only its vocabulary matters, which must hold the tokenizer's.
SHAPE = workbench.Shape(8, 8, 1, 1, 1, 300_000, tied=True)
PEER_BATCH = 1000

Clock = Callable[[], float]


@dataclass
class Prepared:
    seconds: float
    private_bytes: int  # The peak of the anonymous resident pages, which leaves out the mapped cache.
    tokens: int


def children_time() -> float:
    times = os.times()
    return times.children_user + times.children_system


def prepare(config: Path, rows: Path, cache: Path, clock: Clock) -> Prepared:
    peak = 0
    start = clock()
    command = ["peftrun", "prepare", str(config), f"data.train={rows}"]
    env = {**os.environ, "PEFTRUN_CACHE": str(cache)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            if private := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, 1024 * int(private[1]))
            time.sleep(0.005)
        seconds = clock() - start
        log = process.communicate()[1]
    tokens = re.search(r"training data: .*?(\d+) tokens", log)
    if process.returncode != 0 or not tokens:
        sys.exit(f"peftrun failed:\n{log}")
    return Prepared(seconds, peak, int(tokens[1]))


def time_peer(tokenizer: tokenizers.Tokenizer, texts: list[str], clock: Clock) -> tuple[float, int]:
    start = clock()
    batches = (texts[first : first + PEER_BATCH] for first in range(0, len(texts), PEER_BATCH))
    tokens = sum(sum(map(len, tokenizer.encode_batch_fast(batch))) for batch in batches)
    return clock() - start, tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with GSM8K's train.jsonl")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id")
    parser.add_argument("--rounds", type=int, default=5, help="the large size gets a fifth as many")
    parser.add_argument("--cpu-time", action="store_true", help="measure processor time, as on a busy machine")
    options = parser.parse_args()
    our_clock: Clock = children_time if options.cpu_time else time.perf_counter
    peer_clock: Clock = time.process_time if options.cpu_time else time.perf_counter
    pairs = gsm8k.read_answers(options.data / "train.jsonl")
    texts = [pair["prompt"] + pair["completion"] for pair in pairs]
    with tempfile.TemporaryDirectory() as scratch:
        model = workbench.write_model(Path(scratch, "model"), SHAPE)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(huggingface_hub.hf_hub_download(options.tokenizer, name), model / name)
        peer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
        config, cache = Path(scratch, "job.yaml"), Path(scratch, "cache")
        config.write_text(f"model: {{path: {model}}}\n")

        def fresh(path: Path) -> Prepared:
            shutil.rmtree(cache, ignore_errors=True)
            return prepare(config, path, cache, our_clock)

        one_row = workbench.write_jsonl(Path(scratch, "one.jsonl"), pairs[:1])
        idle = statistics.median(fresh(one_row).seconds for _ in range(options.rounds))
        print(f"{len(os.sched_getaffinity(0))} processors; the command takes {idle:.2f} s on one row")
        results = []
        for times, count in [(1, options.rounds), (10, max(1, options.rounds // 5))]:
            path = workbench.write_jsonl(Path(scratch, "rows.jsonl"), pairs * times)
            rounds = [(fresh(path), time_peer(peer, texts * times, peer_clock)) for _ in range(count)]
            ours = statistics.median(run.seconds for run, _ in rounds) - idle
            theirs = statistics.median(seconds for _, (seconds, _) in rounds)
            private = max(run.private_bytes for run, _ in rounds)
            run, (_, peer_tokens) = rounds[0]
            if run.tokens != peer_tokens + len(texts) * times:
                sys.exit(f"peftrun made {run.tokens} tokens, not the peer's {peer_tokens} and an EOS for each row")
            cached = prepare(config, path, cache, our_clock).seconds - idle
            print(
                f"{times}x, {run.tokens} tokens: peftrun {ours:.2f} s ({cached:.2f} s from its cache) in "
                f"{private / 1e6:.0f} MB of private memory, tokenizers {theirs:.2f} s; speed {theirs / ours:.2f}x"
            )
            results.append((ours, private))
        (small_time, small_memory), (large_time, large_memory) = results
        print(f"At ten times the size: time {large_time / small_time:.1f}x, memory {large_memory / small_memory:.2f}x")


if __name__ == "__main__":
    main()
