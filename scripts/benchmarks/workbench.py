"""What the benchmarks share: random models and rows, and running a command while its memory is measured."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Runs the command after it, and appends its peak resident KiB to a file. It is small, so it can wrap each rank.
METER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
print(usage.ru_maxrss, file=open(sys.argv[1], "a"))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Shape:
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool
    experts: int = 0  # With any it is a Mixtral, and a token takes two.


SHAPES = {
    "tiny": Shape(64, 128, 2, 4, 2, 49152, tied=True),  # For trying a script out.
    "smollm2-135m": Shape(576, 1536, 30, 9, 3, 49152, tied=True),
    "llama-3.1-8b": Shape(4096, 14336, 32, 32, 8, 128256, tied=False),
}


def write_config(folder: Path, shape: Shape) -> Path:
    folder.mkdir(parents=True)
    config = {
        "model_type": "mixtral" if shape.experts else "llama",
        **({"num_local_experts": shape.experts} if shape.experts else {}),
        "hidden_size": shape.hidden,
        "intermediate_size": shape.intermediate,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "vocab_size": shape.vocabulary,
        "tie_word_embeddings": shape.tied,
        "max_position_embeddings": 131072,
        "dtype": "bfloat16",
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_model(folder: Path, shape: Shape) -> Path:
    """A Llama with random bfloat16 weights, in a file for each block."""
    import torch
    from safetensors.torch import save_file

    write_config(folder, shape)
    torch.manual_seed(0)
    hidden, kv_width = shape.hidden, shape.hidden // shape.heads * shape.kv_heads
    block = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        **{f"self_attn.{name}_proj": (hidden, hidden) for name in "qo"},
        **{f"self_attn.{name}_proj": (kv_width, hidden) for name in "kv"},
    }
    mlps = [[f"block_sparse_moe.experts.{index}.w{number}" for number in "132"] for index in range(shape.experts)]
    for gate, up, down in mlps or [["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]]:
        block |= {**dict.fromkeys([gate, up], (shape.intermediate, hidden)), down: (hidden, shape.intermediate)}
    if shape.experts:
        block["block_sparse_moe.gate"] = (shape.experts, hidden)
    tables = ["model.embed_tokens"] if shape.tied else ["model.embed_tokens", "lm_head"]
    files: list[Mapping[str, tuple[int, ...]]] = [
        {"model.norm": (hidden,), **dict.fromkeys(tables, (shape.vocabulary, hidden))},
        *({f"model.layers.{layer}.{name}": size for name, size in block.items()} for layer in range(shape.layers)),
    ]
    index = {}
    for number, sizes in enumerate(files):
        tensors = {
            f"{name}.weight": (torch.ones(size) if len(size) == 1 else 0.02 * torch.randn(size)).bfloat16()
            for name, size in sizes.items()
        }
        save_file(tensors, folder / f"part-{number}.safetensors", {"format": "pt"})
        index.update(dict.fromkeys(tensors, f"part-{number}.safetensors"))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": index}))
    return folder


def write_jsonl(path: Path, rows: Sequence[Any]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_rows(path: Path, count: int, length: int, vocabulary: int) -> Path:
    draw = random.Random(0)
    return write_jsonl(path, [{"input_ids": draw.choices(range(vocabulary), k=length)} for _ in range(count)])


@dataclass
class Finished:
    stdout: str
    peak_bytes: int  # Of the rank that held the most.


def run(command: Sequence[object], ranks: int = 1, launcher: Sequence[str] = ()) -> Finished:
    """A launcher takes the place of `ranks`."""
    if ranks > 1 and not launcher:
        launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)]
    with tempfile.NamedTemporaryFile("r") as peaks:
        words = [*launcher, sys.executable, "-S", "-c", METER, peaks.name, *map(str, command)]
        result = subprocess.run(words, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{command[0]} failed:\n{result.stderr}")
        return Finished(result.stdout, 1024 * max(map(int, peaks)))


def job_arguments(output: Path, settings: Mapping[str, object]) -> list[object]:
    """A config and its overrides, for these dotted settings."""
    config = output.with_suffix(".yaml")
    config.write_text(f"output: {{dir: {json.dumps(str(output))}}}\n")
    return [config, *(f"{key}={json.dumps(value, default=str)}" for key, value in settings.items())]


def plan(output: Path, settings: Mapping[str, object], *flags: object) -> Any:
    return json.loads(run(["peftrun", "plan", *job_arguments(output, settings), *flags, "--json"]).stdout)


def train(
    output: Path, settings: Mapping[str, object], ranks: int = 1, launcher: Sequence[str] = ()
) -> tuple[Finished, list[Any]]:
    """Runs peftrun with these dotted settings, and also returns the lines of its metrics."""
    finished = run(["peftrun", "train", *job_arguments(output, settings), "--overwrite"], ranks, launcher)
    return finished, read_jsonl(output / "metrics.jsonl")


def add_names(parser: argparse.ArgumentParser, title: str, names: Iterable[str], default: Sequence[str]) -> None:
    """Has the command line pick some of a script's measurements, as `names`."""
    listed = list(names)
    description = f"any of {', '.join(listed)}; by default {', '.join(default)}"

    def known(name: str) -> str:  # `choices` would refuse a list as the default.
        if name not in listed:
            raise argparse.ArgumentTypeError(f"give {description}")
        return name

    parser.add_argument("names", nargs="*", type=known, default=default, metavar=title, help=description)
