"""Runs peftrun and the Python stack in turn on the same CPU work, and prints ratios.

The work: SmolLM2-135M's shape with random weights, NF4, rank 16 on all linear layers, float32, all cores. A step is
2 x 512 random tokens, 8 of GSM8K's rows, or 4 pairs of its model-written solutions, for KTO 8 such solutions.

The row qwen3.5 has its own work: 2,048 random tokens with recomputation, as most of axolotl's Qwen3.5 examples have it,
on a sixth of Qwen3.5-0.8B, which is four of its blocks and that share of its vocabulary. The row experts has four
blocks of 128 small experts, 8 to a token, with LoRA on each through `target_parameters`.

The rows mamba2, latent and lfm2 are like qwen3.5, on two blocks of Granite-4.0-H-1B, GLM-4.7-Flash and LFM2, without
routed experts. latent-deepseek has 1,024 tokens on one block of DeepSeek-V3, and qwen4 has 3,072, which is past its
indexer's budget. kimi has 512, since the peer needs more than 20 GB for 2,048.

The peer is transformers + PEFT + bitsandbytes. Where it is unquantized, peftrun still has NF4.
"""

import argparse
import concurrent.futures
import dataclasses
import functools
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import few_blocks
import fma
import gsm8k
import huggingface_hub
import tokenizers
import turns
import workbench
from turns import Steps, Work

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
END_TOKEN = "<|im_end|>"
LENGTH = 512
START_ROUNDS = 3  # It is quick, so takes at least so many turns.
QWEN_SIXTH = dataclasses.replace(workbench.SHAPES["qwen3.5-0.8b"], layers=24 // 6, vocabulary=248320 // 6)
GRANITE_TWENTIETH = dataclasses.replace(workbench.SHAPES["granite-4.0-h-1b"], layers=40 // 20, vocabulary=100352 // 20)
EXPERTS = workbench.Shape(512, 192, 4, 8, 2, 8192, False, experts=128, experts_per_token=8, stated_head_size=64)

Peer = Sequence[Sequence[str]]  # The ways to run it: an allocator's setting, then flags of peer.py.
ALLOCATORS = [turns.KEEP_FREED_MEMORY, turns.HUGE_PAGES]
BITSANDBYTES: Mapping[str, Peer] = {"PEFT + bitsandbytes": [[allocator] for allocator in ALLOCATORS]}
# For experts. transformers' default, grouped_mm, is several times as fast as its loop, and torch.compile slows it.
UNQUANTIZED: Mapping[str, Peer] = {
    "PEFT, unquantized": [[allocator, "--quantization=rounded"] for allocator in ALLOCATORS]
}
COMPILED: Mapping[str, Peer] = {
    "PEFT, unquantized, torch.compile": [[turns.KEEP_FREED_MEMORY, "--quantization=rounded", "--compile"]]
}


class Bench:
    def __init__(self, scratch: Path, options: argparse.Namespace):
        self.scratch, self.options = scratch, options
        self.shape = workbench.SHAPES[options.shape]
        self.notes: list[str] = []

    @functools.cached_property
    def model(self) -> Path:
        return workbench.write_model(self.scratch / "model", self.shape)

    @functools.cached_property
    def text_model(self) -> Path:
        """The same weights, with a tokenizer beside them."""
        folder = shutil.copytree(self.model, self.scratch / "text-model", copy_function=os.symlink)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(huggingface_hub.hf_hub_download(TOKENIZER, name), folder / name)
        return folder

    def encode(self, texts: list[str]) -> list[list[int]]:
        tokenizer = tokenizers.Tokenizer.from_file(str(self.text_model / "tokenizer.json"))
        return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]

    def random_steps(self, timed: int, length: int = LENGTH) -> Steps:
        return Steps.of_random_rows(self.scratch, timed, 2, length, self.shape.vocabulary)

    def sorted_steps(self, rows: list[Any], lengths: list[list[int]], batch_size: int) -> Steps:
        """Batches from even intervals along the whole data set sorted by length, so the peer hardly pads.

        Each row has the lengths of its sequences. The step that warms up is of middle length.
        """
        order = sorted(range(len(rows)), key=lambda index: (max(lengths[index]), sum(lengths[index])))
        places = [0.45, *((step + 0.5) / self.options.steps for step in range(self.options.steps))]
        batches = [order[int(place * (len(rows) - batch_size)) :][:batch_size] for place in places]
        path = workbench.write_jsonl(self.scratch / "rows.jsonl", [rows[index] for batch in batches for index in batch])
        return Steps(path, batch_size, [sum(sum(lengths[index]) for index in batch) for batch in batches])

    def compare(self, title: str, work: Work, peers: Mapping[str, Peer] = BITSANDBYTES) -> dict[str, turns.Measured]:
        """A peer counts with the best speed and the lowest peak of its ways. Gives each side by its name."""
        sides = [functools.partial(work.run_peer, *way) for ways in peers.values() for way in ways]
        results = iter(turns.take_turns([work.run_peftrun, *sides], work.steps, self.options.rounds))
        ours = next(results)
        best = {"peftrun": ours}
        for name, ways in peers.items():
            runs = [next(results) for _ in ways]
            theirs = best[name] = max(runs, key=lambda run: run.rate)
            theirs.peak_bytes = min(run.peak_bytes for run in runs)
            speed, memory = ours.rate / theirs.rate, ours.peak_bytes / theirs.peak_bytes
            print(f"| {title} | {name} | {ours} | {theirs} | {speed:.2f}x | {memory:.2f} |", flush=True)
        return best

    def qlora(self) -> None:
        before = fma.measure_peak(self.scratch)
        work = Work(self.model, self.random_steps(self.options.steps))
        sides = self.compare("QLoRA, no recomputation", work, {**COMPILED, **BITSANDBYTES})
        peak, needed = max(before, fma.measure_peak(self.scratch)), fma.operations_a_token(self.shape, LENGTH)
        shares = "; ".join(f"{name} {side.rate * needed / peak:.0%}" for name, side in sides.items())
        self.notes.append(
            f"QLoRA needs {needed / 1e9:.2f} GFLOP a token, and the measured FMA peak is {peak / 1e9:.0f} GFLOP/s. "
            f"Shares of that peak: {shares}."
        )

    def qdora(self) -> None:
        work = Work(self.model, self.random_steps(self.options.steps), dora=True, recompute=True)
        self.compare("QDoRA, recomputation", work)

    def experts(self) -> None:
        shape = dataclasses.replace(EXPERTS, layers=1, experts=16) if self.options.shape == "tiny" else EXPERTS
        steps = Steps.of_random_rows(self.scratch, self.options.steps, 2, LENGTH, shape.vocabulary)
        work = Work(workbench.write_model(self.scratch / "experts", shape), steps, fused_experts=True)
        self.compare(f"QLoRA on {shape.experts} experts", work, UNQUANTIZED)

    def gsm8k_steps(self, vocabulary: int) -> Steps:
        """The weights are random, so an id beyond the vocabulary may as well be another."""
        answers = gsm8k.read_answers(self.options.data / "train.jsonl")
        prompts, completions = (
            [[token % vocabulary for token in ids] for ids in self.encode(texts)]
            for texts in ([row["prompt"] for row in answers], [row["completion"] + END_TOKEN for row in answers])
        )
        rows = [
            {"input_ids": prompt + completion, "labels": [-100] * len(prompt) + completion}
            for prompt, completion in zip(prompts, completions, strict=True)
        ]
        return self.sorted_steps(rows, [[len(row["input_ids"])] for row in rows], 8)

    def gsm8k(self) -> None:
        self.compare(
            "QLoRA on GSM8K, batches sorted by length", Work(self.model, self.gsm8k_steps(self.shape.vocabulary))
        )

    def blocks(self, title: str, settings: dict[str, Any], length: int) -> None:
        steps = Steps.of_random_rows(self.scratch, self.options.steps, 1, length, few_blocks.VOCABULARY)
        model = few_blocks.write_model(self.scratch / settings["model_type"], settings)
        self.compare(f"QLoRA on blocks of {title}, recomputation", Work(model, steps, recompute=True))

    def two_ranks(self) -> None:
        work = Work(self.model, self.random_steps(self.options.steps), dora=True, recompute=True, ranks=2)
        self.compare("QDoRA on two ranks, recomputation, against FSDP2", work)

    def preferences(self, name: str, recompute: bool = False) -> None:
        rows: list[Any] = gsm8k.read_pairs(self.options.data / "example_model_solutions.jsonl")
        sides = ["chosen", "rejected"]
        if name == "KTO":
            rows = [
                {"prompt": pair["prompt"], "completion": pair[side], "label": side == "chosen"}
                for pair in rows
                for side in sides
            ]
            sides = ["completion"]
        ids = [self.encode([row["prompt"] + row[side] + END_TOKEN for row in rows]) for side in sides]
        steps = self.sorted_steps(rows, [list(map(len, row)) for row in zip(*ids, strict=True)], 8 // len(sides))
        title = f"{name}, {'' if recompute else 'no '}recomputation, against TRL"
        self.compare(title, Work(self.text_model, steps, recompute=recompute, objective=name.lower()))

    def mamba2(self) -> None:
        steps = Steps.of_random_rows(self.scratch, self.options.steps, 1, 2048, GRANITE_TWENTIETH.vocabulary)
        work = Work(workbench.write_model(self.scratch / "mamba2", GRANITE_TWENTIETH), steps, recompute=True)
        self.compare("QLoRA on a twentieth of Granite-4.0-H-1B, recomputation", work)

    @functools.cached_property
    def qwen_model(self) -> Path:
        return workbench.write_model(self.scratch / "qwen3.5", QWEN_SIXTH)

    def qwen3_5(self) -> None:
        steps = Steps.of_random_rows(self.scratch, self.options.steps, 1, 2048, QWEN_SIXTH.vocabulary)
        self.compare("QLoRA on a sixth of Qwen3.5-0.8B, recomputation", Work(self.qwen_model, steps, recompute=True))

    def qwen3_5_gsm8k(self) -> None:
        work = Work(self.qwen_model, self.gsm8k_steps(QWEN_SIXTH.vocabulary))
        self.compare("QLoRA on that sixth and GSM8K, batches sorted by length", work)

    def start(self) -> None:
        work = Work(self.model, self.random_steps(0, length=16))
        rounds = [(our_start(work), peer_start(work)) for _ in range(max(START_ROUNDS, self.options.rounds))]
        ours, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
        title = "Command start to the first step's start"
        print(f"| {title} | PEFT + bitsandbytes | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}x | |")


def our_start(work: Work) -> float:
    """Until the first step's line of metrics appears, less that step."""
    output = work.steps.rows.with_name("output")
    shutil.rmtree(output, ignore_errors=True)
    metrics = output / "metrics.jsonl"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        began = time.monotonic()
        turn = pool.submit(work.run_peftrun)
        while not turn.done() and not (metrics.exists() and metrics.stat().st_size > 0):
            time.sleep(0.003)
        seen = time.monotonic()
        return seen - began - float(turn.result()[1][0]["seconds"])


def peer_start(work: Work) -> float:
    began = time.monotonic()
    return float(work.run_peer()[1][0]["started"]) - began


ROWS: dict[str, Callable[[Bench], None]] = {
    "qlora": Bench.qlora,
    "qdora": Bench.qdora,
    "experts": Bench.experts,
    "gsm8k": Bench.gsm8k,
    "latent": lambda bench: bench.blocks("GLM-4.7-Flash", few_blocks.GLM_47_FLASH, 2048),
    "latent-deepseek": lambda bench: bench.blocks("DeepSeek-V3", few_blocks.DEEPSEEK_V3, 1024),
    "lfm2": lambda bench: bench.blocks("LFM2", few_blocks.LFM2, 2048),
    "kimi": lambda bench: bench.blocks("Kimi Linear", few_blocks.KIMI_LINEAR, 512),
    "qwen4": lambda bench: bench.blocks("Qwen4", few_blocks.QWEN4, 3072),
    "two-ranks": Bench.two_ranks,
    "dpo": functools.partial(Bench.preferences, name="DPO"),
    "dpo-recompute": functools.partial(Bench.preferences, name="DPO", recompute=True),
    "kto": functools.partial(Bench.preferences, name="KTO"),
    "orpo": functools.partial(Bench.preferences, name="ORPO"),
    "simpo": functools.partial(Bench.preferences, name="SimPO"),
    "mamba2": Bench.mamba2,
    "qwen3.5": Bench.qwen3_5,
    "qwen3.5-gsm8k": Bench.qwen3_5_gsm8k,
    "start": Bench.start,
}
NEED_DATA = {"gsm8k", "qwen3.5-gsm8k", "dpo", "dpo-recompute", "kto", "orpo", "simpo"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workbench.add_names(parser, "ROW", ROWS, [name for name in ROWS if name != "dpo-recompute"])
    parser.add_argument("--data", type=Path, help="a folder with GSM8K's train.jsonl and example_model_solutions.jsonl")
    turns.add_options(parser)
    options = parser.parse_args()
    if options.data is None and (wanting := NEED_DATA.intersection(options.names)):
        parser.error(f"give --data for {' and '.join(sorted(wanting))}, or name other rows")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options)
        print(f"{workbench.describe_processor()}\n")
        print("| Work | Peer | peftrun | The peer | Speed | Peak memory |\n" + "|---" * 6 + "|")
        for name in options.names:
            ROWS[name](bench)
    for note in bench.notes:
        print(f"\n{note}")


if __name__ == "__main__":
    main()
