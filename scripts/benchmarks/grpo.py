"""GRPO on SmolLM2-135M-Instruct in NF4.

speed: steps on GSM8K's questions, against TRL on the same cores. Each side samples its own answers. The reward differs
between any two of them, so peftrun can skip no group.
learn: a run on two ranks, on the sums that GSM8K's solutions give to a calculator, such as "Compute 9*2".
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import turns
import workbench

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DIGITS = """
import json, sys
for line in sys.stdin:
    text = json.loads(line)["completion"]
    print(sum(map(str.isdigit, text)) + len(text) / 1000, flush=True)
"""
# An allocator's setting, and flags of grpo_peer.py.
PEERS = {
    "nf4": [turns.KEEP_FREED_MEMORY, "--micro-batches=2"],
    "nf4-lean": [turns.HUGE_PAGES, "--micro-batches=4", "--recompute"],
    "unquantized": [turns.KEEP_FREED_MEMORY, "--micro-batches=2", "--quantization=rounded"],
}


def describe(name: str, turn: turns.Turn, ours: turns.Turn) -> str:
    def mean(of: turns.Turn, figure: str) -> float:
        return statistics.fmean(line[figure] for line in of[1][1:])

    seconds, peak = mean(turn, "seconds"), turn[0].peak_bytes
    figures = [f"{seconds:.1f}", f"{mean(turn, 'answer_tokens'):.0f}", f"{peak / 1e9:.2f}"]
    ratios = [f"{mean(ours, 'seconds') / seconds:.2f}", f"{ours[0].peak_bytes / peak:.2f}"]
    return f"| {' | '.join([name, *figures, *ratios])} |"


def speed(scratch: Path, options: argparse.Namespace) -> None:
    model = huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    questions = workbench.read_jsonl(options.data / "train.jsonl")[: options.prompts * (options.steps + 1)]
    rows = [{"prompt": [{"role": "user", "content": row["question"]}]} for row in questions]
    settings = {
        "model.path": model,
        "data.train": workbench.write_jsonl(scratch / "rows.jsonl", rows),
        "data.shuffle": False,
        "train.objective": "grpo",
        "train.batch_size": options.prompts,
        "grpo.generations": options.generations,
        "grpo.max_tokens": options.max_tokens,
        "grpo.rewards": [{"command": [sys.executable, "-S", scratch / "reward.py"]}],
        "distributed.device": "cpu",
    }
    (scratch / "reward.py").write_text(DIGITS)
    print(workbench.describe_processor())
    print("| Side | Seconds a step | Tokens an answer | Peak GB | Our time | Our memory |\n" + "|---" * 6 + "|")
    ours = workbench.train(scratch / "speed", settings)
    if any(line["equal_share"] > 0 for line in ours[1]):
        sys.exit("peftrun skipped a group of equal rewards, so did less work")
    print(describe("peftrun", ours, ours), flush=True)
    recomputing = workbench.train(scratch / "speed", {**settings, "train.gradient_checkpointing": True})
    print(describe("peftrun, recomputing", recomputing, ours), flush=True)
    sizes = ["--prompts", options.prompts, "--generations", options.generations, "--max-tokens", options.max_tokens]
    for name in options.peers:
        allocator, *flags = PEERS[name]
        script = Path(__file__).with_name("grpo_peer.py")
        finished = workbench.run(
            ["env", allocator, sys.executable, script, model, settings["data.train"], *sizes, *flags]
        )
        lines = [json.loads(line) for line in finished.stdout.splitlines() if line.startswith("{")]
        print(describe(f"TRL, {name}", (finished, lines), ours), flush=True)


def calculator_rows(path: Path) -> list[dict[str, Any]]:
    """Each sum once."""
    solutions = " ".join(row["answer"] for row in workbench.read_jsonl(path))
    sums = dict(re.findall(r"<<(\d{1,2}[-+*/]\d{1,2})=(\d+)>>", solutions))
    return [{"question": f"Compute {text}", "answer": result} for text, result in sums.items()]


def learn(scratch: Path, options: argparse.Namespace) -> None:
    settings = {
        "model.path": MODEL,
        "data.train": workbench.write_jsonl(scratch / "sums.jsonl", calculator_rows(options.data / "train.jsonl")),
        "data.eval": 96,
        "train.objective": "grpo",
        "train.batch_size": 8,
        "train.max_steps": options.learning_steps,
        "train.learning_rate": 5e-4,
        "train.eval_every": 10,
        "grpo.rewards": ["number"],
        "grpo.max_tokens": 24,
        "grpo.eval_generations": 2,
    }
    _, lines = workbench.train(scratch / "learn", settings, ranks=2)
    held_out = [line for line in lines if "eval_reward" in line]
    for line in held_out:
        print(
            f"Step {line['step']}: held-out reward {line['eval_reward']:.3f}, {line['eval_answer_tokens']:.1f} tokens"
        )
    print(f"{sum(line.get('seconds', 0) for line in lines):.0f} s of training. An answer: {held_out[-1]['samples'][0]}")
    if held_out[-1]["eval_reward"] < held_out[0]["eval_reward"] + 0.1:
        sys.exit("the held-out reward did not clearly rise")


def main() -> None:
    parts = {"speed": speed, "learn": learn}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with GSM8K's train.jsonl")
    workbench.add_names(parser, "PART", parts, list(parts))
    parser.add_argument("--steps", type=int, default=2, help="timed steps, after one that warms up")
    parser.add_argument("--prompts", type=int, default=2, help="of a timed step")
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--learning-steps", type=int, default=30)
    options = parser.parse_intermixed_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), options)


if __name__ == "__main__":
    main()
