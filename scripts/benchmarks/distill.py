"""Distillation into SmolLM2-135M-Instruct in NF4, on GSM8K's questions and solutions.

speed: steps on given text, against TRL's GKDTrainer on the same cores. The teacher is the unquantized student.
learn: a run on two ranks, from SmolLM2-360M-Instruct in NF4, with half of the answers sampled by the student.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import transformers
import turns
import workbench

STUDENT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"
# An allocator's setting, and flags of distill_peer.py.
PEERS = {
    "nf4": [turns.KEEP_FREED_MEMORY],
    "nf4-lean": [turns.HUGE_PAGES, "--micro-batches=4", "--recompute"],
}


def token_rows(model: str, data: Path, count: int, length: int) -> list[dict[str, list[int]]]:
    """All of one length, so that TRL pads nothing."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    rows = []
    for row in workbench.read_jsonl(data / "train.jsonl"):
        prompt, answer = tokenizer([row["question"] + "\n", row["answer"]]).input_ids
        if len(prompt) < length // 2 and len(prompt) + len(answer) >= length:
            rows.append({"input_ids": (prompt + answer)[:length], "labels": ([-100] * len(prompt) + answer)[:length]})
        if len(rows) == count:
            return rows
    sys.exit(f"the data has only {len(rows)} rows of {length} tokens; lower --length")


def describe(name: str, turn: turns.Turn, ours: turns.Turn) -> str:
    def seconds(of: turns.Turn) -> float:
        return float(statistics.median(line["seconds"] for line in of[1][1:]))

    figures = [f"{seconds(turn):.2f}", f"{turn[0].peak_bytes / 1e9:.2f}", f"{turn[1][0]['loss']:.4f}"]
    ratios = [f"{seconds(ours) / seconds(turn):.2f}", f"{ours[0].peak_bytes / turn[0].peak_bytes:.2f}"]
    return f"| {' | '.join([name, *figures, *ratios])} |"


def speed(scratch: Path, options: argparse.Namespace) -> None:
    model = huggingface_hub.snapshot_download(STUDENT, allow_patterns=["*.json", "model.safetensors"])
    rows = token_rows(model, options.data, options.batch_size * (options.steps + 1), options.length)
    settings = {
        "model.path": model,
        "data.train": workbench.write_jsonl(scratch / "rows.jsonl", rows),
        "data.shuffle": False,
        "train.objective": "distill",
        "train.batch_size": options.batch_size,
        "distill.teacher_quantization": "none",
        "distill.on_policy": 0,
        "distill.beta": options.beta,
        "distributed.device": "cpu",
    }
    print(workbench.describe_processor())
    print("| Side | Seconds a step | Peak GB | First loss | Our time | Our memory |\n" + "|---" * 6 + "|")
    ours = workbench.train(scratch / "speed", settings)
    print(describe("peftrun", ours, ours), flush=True)
    script = Path(__file__).with_name("distill_peer.py")
    sizes = ["--batch-size", options.batch_size, "--beta", options.beta]
    for name in options.peers:
        allocator, *flags = PEERS[name]
        peer = workbench.run(["env", allocator, sys.executable, script, model, settings["data.train"], *sizes, *flags])
        lines = [json.loads(line) for line in peer.stdout.splitlines() if line.startswith("{")]
        print(describe(f"TRL, {name}", (peer, lines), ours), flush=True)
        if abs(lines[0]["loss"] - ours[1][0]["loss"]) > 2e-3:
            sys.exit("the first losses differ, so the two sides did not do the same work")


def learn(scratch: Path, options: argparse.Namespace) -> None:
    chats = [
        {"messages": [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]}
        for row in workbench.read_jsonl(options.data / "train.jsonl")
    ]
    settings = {
        "model.path": STUDENT,
        "data.train": workbench.write_jsonl(scratch / "chats.jsonl", chats),
        "data.eval": options.held_out,
        "data.max_length": 160,
        "train.objective": "distill",
        "train.batch_size": 4,
        "train.max_steps": options.learning_steps,
        "train.learning_rate": 5e-4,
        "train.warmup": 0,
        "distill.teacher": options.teacher,
        "distill.on_policy": 0.5,
        "distill.max_tokens": 32,
    }
    planned = workbench.plan(scratch / "learn", settings, "--ranks", 2)["bytes_per_rank"]
    finished, lines = workbench.train(scratch / "learn", settings, ranks=2)
    before, after = (line["eval_loss"] for line in lines if "eval_loss" in line)
    print(f"Held-out reverse KL from {options.teacher}: {before:.4f} -> {after:.4f} nats a token")
    print(f"{sum(line.get('seconds', 0) for line in lines):.0f} s of training in {options.learning_steps} steps")
    print(f"A rank's peak: {finished.peak_bytes / 1e9:.2f} GB, of {planned / 1e9:.2f} GB planned")
    if after >= before:
        sys.exit("the held-out divergence did not fall")


def main() -> None:
    parts = {"speed": speed, "learn": learn}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with GSM8K's train.jsonl")
    workbench.add_names(parser, "PART", parts, list(parts))
    parser.add_argument("--steps", type=int, default=2, help="timed steps, after one that warms up")
    parser.add_argument("--batch-size", type=int, default=4, help="of a timed step")
    parser.add_argument("--length", type=int, default=192, help="of a timed step's rows")
    parser.add_argument("--beta", type=float, default=1.0, help="of a timed step")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--teacher", default=TEACHER, help="to learn from")
    parser.add_argument("--learning-steps", type=int, default=10, help="of 4 rows")
    parser.add_argument("--held-out", type=int, default=16, help="rows")
    options = parser.parse_intermixed_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), options)


if __name__ == "__main__":
    main()
