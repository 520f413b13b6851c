"""Runs `peftrun merge` and PEFT's load, merge_and_unload and save in turn, and prints ratios.

The work: TinyLlama's shape (1.1B parameters) in bfloat16, with rank 16 on all linear layers. It also merges that shape
at 2 and 20 blocks, to show that memory does not follow the depth.

With --loss it instead trains SmolLM2 on NF4, and prints the held-out loss of each kind of merge, as it is and in NF4.
"""

import argparse
import dataclasses
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import workbench

SHAPE = workbench.Shape(2048, 5632, 22, 32, 4, 32000, tied=False)
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMANDS = Path(__file__).parents[2] / "configs/data/home_commands.jsonl"

MAKE_ADAPTER = """
import sys, peft, transformers
base = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
peft.get_peft_model(base, config).save_pretrained(sys.argv[2])
"""

# Prints the seconds that it took, without the imports.
PEFT_MERGE = """
import sys, time
from peft import PeftModel
from transformers import LlamaForCausalLM
start = time.perf_counter()
base = LlamaForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
PeftModel.from_pretrained(base, sys.argv[2]).merge_and_unload().save_pretrained(sys.argv[3])
print(time.perf_counter() - start)
"""


def make_pair(folder: Path, layers: int) -> tuple[Path, Path]:
    model = workbench.write_model(folder / "model", dataclasses.replace(SHAPE, layers=layers))
    workbench.run([sys.executable, "-c", MAKE_ADAPTER, model, folder / "adapter"])
    return model, folder / "adapter"


def timed(command: Sequence[object], output: Path) -> tuple[float, workbench.Finished]:
    """Neither side pays for what the other left unwritten."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    finished = workbench.run([*command, output])
    return time.perf_counter() - start, finished


def print_losses(folder: Path, adapter_type: str) -> None:
    rows = [{"text": row["prompt"] + row["completion"]} for row in workbench.read_jsonl(COMMANDS)]
    common = {
        "model.dtype": "float32",
        "data.train": workbench.write_jsonl(folder / "train.jsonl", rows[8:]),
        "data.eval": workbench.write_jsonl(folder / "eval.jsonl", rows[:8]),
    }
    training = {"model.path": REAL_MODEL, "adapter.type": adapter_type, "train.batch_size": 2, "train.max_steps": 16}
    _, lines = workbench.train(folder / "adapter", {**common, **training})
    before, after = (line["eval_loss"] for line in lines if "eval_loss" in line)
    print(f"{adapter_type} on NF4: {before:.4f} untuned, {after:.4f} trained")

    def loss(model: Path, quantization: str) -> float:
        settings = {**common, "model.path": model, "model.quantization": quantization}
        arguments = workbench.job_arguments(folder / "unused", settings)
        return float(json.loads(workbench.run(["peftrun", "eval", *arguments, "--json"]).stdout)["loss"])

    # The first two differ only for DoRA.
    for onto in ["auto", *(["original"] if adapter_type == "dora" else []), "quantized"]:
        merged = folder / "merged"
        shutil.rmtree(merged, ignore_errors=True)
        summary = workbench.run(["peftrun", "merge", folder / "adapter", "--onto", onto, "--output", merged]).stdout
        print(f"  --onto {onto}: {loss(merged, 'none'):.4f} as it is, {loss(merged, 'nf4'):.4f} in NF4")
        print(f"    {summary}", end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--loss", action="store_true", help="measure losses on SmolLM2, not times")
    options = parser.parse_args()
    if options.loss:
        for adapter_type in ["lora", "dora"]:
            with tempfile.TemporaryDirectory() as scratch:
                print_losses(Path(scratch), adapter_type)
        return
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "merged")
        model, adapter = make_pair(Path(scratch, "whole"), SHAPE.layers)
        ours, theirs = [], []
        for _ in range(options.rounds):
            ours.append(timed(["peftrun", "merge", adapter, "--output"], output))
            theirs.append(timed([sys.executable, "-c", PEFT_MERGE, model, adapter], output))
        our_time, their_time = (statistics.median(seconds for seconds, _ in side) for side in (ours, theirs))
        our_peak, their_peak = (max(finished.peak_bytes for _, finished in side) for side in (ours, theirs))
        imported = statistics.median(float(finished.stdout) for _, finished in theirs)
        print(f"peftrun: {our_time:.1f} s in {our_peak / 1e6:.0f} MB, synced to the disk")
        print(f"PEFT: {their_time:.1f} s ({imported:.1f} s after its imports) in {their_peak / 1e6:.0f} MB, not synced")
        print(f"Speed {their_time / our_time:.2f}x ({imported / our_time:.2f}x), memory {our_peak / their_peak:.2f}")

        for layers in (2, 20):
            _, adapter = make_pair(Path(scratch, str(layers)), layers)
            peak = timed(["peftrun", "merge", adapter, "--output"], output)[1].peak_bytes
            print(f"peftrun at {layers} blocks: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
