"""What the benchmarks share: random models and rows, and running a command while its memory is measured."""

import argparse
import json
import os
import platform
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
    experts: int = 0  # With any, `intermediate` is an expert's width.
    experts_per_token: int = 2
    stated_head_size: int = 0  # With one, a model with experts is a Qwen3, and else a Mixtral.
    delta_heads: int = 0  # With any, it is a Qwen3.5: three blocks in four have a gated delta net of so many heads.
    delta_group: int = 1  # The delta net's value heads for each of its key heads.
    window: int = 0  # With one, it is a gpt-oss, every other block of which attends to so many tokens.
    mamba_heads: int = 0  # With any, it is a dense Granite 4: nine blocks in ten have Mamba-2, of so many heads.

    @property
    def model_type(self) -> str:
        if self.mamba_heads:
            return "granitemoehybrid"
        if self.window:
            return "gpt_oss"
        if self.delta_heads:
            return "qwen3_5_text"
        return "llama" if not self.experts else "qwen3_moe" if self.stated_head_size else "mixtral"

    @property
    def head_size(self) -> int:
        return self.stated_head_size or self.hidden // self.heads


SHAPES = {
    "tiny": Shape(64, 128, 2, 4, 2, 49152, tied=True),  # For trying a script out.
    "smollm2-135m": Shape(576, 1536, 30, 9, 3, 49152, tied=True),
    "llama-3.1-8b": Shape(4096, 14336, 32, 32, 8, 128256, tied=False),
    "llama-3.1-70b": Shape(8192, 28672, 80, 64, 8, 128256, tied=False),
    "mixtral-8x7b": Shape(4096, 14336, 32, 32, 8, 32000, tied=False, experts=8),
    "qwen3-30b-a3b": Shape(2048, 768, 48, 32, 4, 151936, False, experts=128, experts_per_token=8, stated_head_size=128),
    "qwen3.5-0.8b": Shape(1024, 3584, 24, 8, 2, 248320, tied=True, stated_head_size=256, delta_heads=16),
    "qwen3.5-9b": Shape(4096, 12288, 32, 16, 4, 248320, False, stated_head_size=256, delta_heads=32, delta_group=2),
    "granite-4.0-h-1b": Shape(1536, 4096, 40, 12, 4, 100352, tied=True, mamba_heads=48),
    "gpt-oss-20b": Shape(2880, 2880, 24, 64, 8, 201088, False, 32, 4, stated_head_size=64, window=128),
}
DELTA_HEAD_SIZE = 128
MAMBA_STATE_SIZE = 128
MXFP4_GROUP = 32  # Weights that share a scale.
# With these, peftrun's adapter has the shapes that PEFT gives it on transformers' fused experts.
FUSED_EXPERT_TARGETS = {
    "adapter.targets": [f"{name}_proj" for name in "qkvo"],
    "adapter.target_parameters": ["experts.gate_up_proj", "experts.down_proj"],
}


def describe_processor() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    flags = facts.get("flags", "").split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else platform.machine()
    # A virtual machine's name may leave the generation out.
    generation = f" (family {facts['cpu family']}, model {facts['model']})" if "cpu family" in facts else ""
    return f"{facts.get('model name', 'A processor')}{generation} with {vectors}; cores: {len(os.sched_getaffinity(0))}"


def has_mamba(layer: int) -> bool:
    return layer % 10 != 5


def write_config(folder: Path, shape: Shape) -> Path:
    folder.mkdir(parents=True)
    config = {
        "model_type": shape.model_type,
        "head_dim": shape.head_size,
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
    if shape.model_type in {"mixtral", "gpt_oss"}:
        config |= {"num_local_experts": shape.experts, "num_experts_per_tok": shape.experts_per_token}
    if shape.model_type == "qwen3_moe":
        config |= {"num_experts": shape.experts, "num_experts_per_tok": shape.experts_per_token}
        config |= {"moe_intermediate_size": shape.intermediate, "norm_topk_prob": True}
    if shape.delta_heads:
        for kind, heads in [("key", shape.delta_heads // shape.delta_group), ("value", shape.delta_heads)]:
            config |= {f"linear_num_{kind}_heads": heads, f"linear_{kind}_head_dim": DELTA_HEAD_SIZE}
    if shape.mamba_heads:
        config |= {
            "layer_types": ["mamba" if has_mamba(layer) else "attention" for layer in range(shape.layers)],
            "mamba_n_heads": shape.mamba_heads,
            "mamba_d_state": MAMBA_STATE_SIZE,
            "num_local_experts": 0,
            "shared_intermediate_size": shape.intermediate,
        }
    if shape.window:
        unquantized = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        config |= {
            "sliding_window": shape.window,
            "rope_parameters": {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096},
            "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": unquantized},
        }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def block_weights(shape: Shape) -> dict[str, tuple[int, ...]]:
    """Their sizes, by their names inside a block."""
    hidden, q_width, kv_width = shape.hidden, shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    block: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (q_width, hidden),
        "self_attn.o_proj": (hidden, q_width),
        **{f"self_attn.{name}_proj": (kv_width, hidden) for name in "kv"},
    }
    parent, layers = "mlp", ["gate_proj", "up_proj", "down_proj"]
    if shape.model_type == "mixtral":
        parent, layers = "block_sparse_moe", ["w1", "w3", "w2"]
    for mlp in [f"{parent}.experts.{index}" for index in range(shape.experts)] or [parent]:
        gate, up, down = (f"{mlp}.{layer}" for layer in layers)
        block |= {**dict.fromkeys([gate, up], (shape.intermediate, hidden)), down: (hidden, shape.intermediate)}
    if shape.experts:
        block[f"{parent}.gate"] = (shape.experts, hidden)
    if shape.model_type in {"qwen3_moe", "qwen3_5_text"}:
        block |= {f"self_attn.{name}_norm": (shape.head_size,) for name in "qk"}
    if shape.delta_heads:
        block["self_attn.q_proj"] = (2 * q_width, hidden)  # With the output's gate.
    return block


def gpt_oss_tensors(shape: Shape) -> dict[str, tuple[int, ...]]:
    """A block as released. Its experts are fused and in MXFP4, whose `_blocks` and `_scales` are bytes."""
    weights = {name: size for name, size in block_weights(shape).items() if not name.startswith("mlp.")}
    weights["mlp.router"] = (shape.experts, shape.hidden)
    tensors = {f"{name}.weight": size for name, size in weights.items()}
    tensors |= {f"{name}.bias": size[:1] for name, size in weights.items() if len(size) == 2}
    tensors["self_attn.sinks"] = (shape.heads,)
    experts = {"gate_up": (2 * shape.intermediate, shape.hidden), "down": (shape.hidden, shape.intermediate)}
    for name, (outputs, inputs) in experts.items():
        groups = (shape.experts, outputs, inputs // MXFP4_GROUP)
        parts = {"blocks": (*groups, MXFP4_GROUP // 2), "scales": groups, "bias": groups[:2]}
        tensors |= {f"mlp.experts.{name}_proj_{part}": size for part, size in parts.items()}
    return tensors


def granite_hybrid_tensors(shape: Shape, layer: int) -> dict[str, tuple[int, ...]]:
    replaced = ("mlp.", "self_attn.") if has_mamba(layer) else ("mlp.",)
    tensors = {f"{name}.weight": size for name, size in block_weights(shape).items() if not name.startswith(replaced)}
    tensors["shared_mlp.input_linear.weight"] = (2 * shape.intermediate, shape.hidden)
    tensors["shared_mlp.output_linear.weight"] = (shape.hidden, shape.intermediate)
    width = 2 * shape.hidden
    channels = width + 2 * MAMBA_STATE_SIZE
    mixer: dict[str, tuple[int, ...]] = {
        "in_proj.weight": (width + channels + shape.mamba_heads, shape.hidden),
        "conv1d.weight": (channels, 1, 4),
        "conv1d.bias": (channels,),
        **dict.fromkeys(["A_log", "dt_bias", "D"], (shape.mamba_heads,)),
        "norm.weight": (width,),
        "out_proj.weight": (shape.hidden, width),
    }
    return tensors | {f"mamba.{name}": size for name, size in mixer.items() if has_mamba(layer)}


def block_tensors(shape: Shape, layer: int) -> dict[str, tuple[int, ...]]:
    """The sizes of all that one block stores, by their whole names inside it."""
    if shape.window:
        return gpt_oss_tensors(shape)
    if shape.mamba_heads:
        return granite_hybrid_tensors(shape, layer)
    tensors = {f"{name}.weight": size for name, size in block_weights(shape).items()}
    if not shape.delta_heads or layer % 4 == 3:
        return tensors
    heads, width = shape.delta_heads, shape.delta_heads * DELTA_HEAD_SIZE
    outputs = {"qkv": width + 2 * width // shape.delta_group, "z": width, "b": heads, "a": heads}
    mixer: dict[str, tuple[int, ...]] = {
        **{f"in_proj_{name}.weight": (size, shape.hidden) for name, size in outputs.items()},
        "conv1d.weight": (outputs["qkv"], 1, 4),
        "A_log": (heads,),
        "dt_bias": (heads,),
        "norm.weight": (DELTA_HEAD_SIZE,),
        "out_proj.weight": (shape.hidden, width),
    }
    others = {name: size for name, size in tensors.items() if not name.startswith("self_attn.")}
    return others | {f"linear_attn.{name}": size for name, size in mixer.items()}


def weight_parts(shape: Shape) -> list[dict[str, tuple[int, ...]]]:
    """The sizes by name of the weights outside the blocks, and then of each block's."""
    modules = ["model.embed_tokens"] if shape.tied else ["model.embed_tokens", "lm_head"]
    outside: dict[str, tuple[int, ...]] = {f"{name}.weight": (shape.vocabulary, shape.hidden) for name in modules}
    return [
        {"model.norm.weight": (shape.hidden,), **outside},
        *(
            {f"model.layers.{layer}.{name}": size for name, size in block_tensors(shape, layer).items()}
            for layer in range(shape.layers)
        ),
    ]


def write_model(folder: Path, shape: Shape, device: str = "cpu") -> Path:
    """Random bfloat16 weights, which `device` draws, in a file for each block."""
    import torch
    from safetensors.torch import save_file

    if shape.window:
        sys.exit("gpt-oss's shape can only be recorded, since no MXFP4 weights are drawn; choose another")
    write_config(folder, shape)
    torch.manual_seed(0)
    index = {}
    for number, sizes in enumerate(weight_parts(shape)):
        tensors = {
            name: (torch.ones(size) if len(size) == 1 else 0.02 * torch.randn(size, device=device)).bfloat16().cpu()
            for name, size in sizes.items()
        }
        for name in (name for name in sizes if name.endswith("A_log")):
            # The heads remember from about one token to hundreds.
            tensors[name] = torch.linspace(-6, -0.5, sizes[name][0]).bfloat16()
        save_file(tensors, folder / f"part-{number}.safetensors", {"format": "pt"})
        index.update(dict.fromkeys(tensors, f"part-{number}.safetensors"))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": index}))
    return folder


def write_tokenizer(folder: Path, vocabulary: int) -> None:
    """For `generate` on prompts of token ids. Each token's text ends in a comma, and none stops the text."""
    model = {"type": "BPE", "vocab": {f"{token},": token for token in range(vocabulary)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model, "decoder": {"type": "Fuse"}}))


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


def run(
    command: Sequence[object], ranks: int = 1, launcher: Sequence[str] = (), env: Mapping[str, str] | None = None
) -> Finished:
    """A launcher takes the place of `ranks`."""
    if ranks > 1 and not launcher:
        launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)]
    with tempfile.NamedTemporaryFile("r") as peaks:
        words = [*launcher, sys.executable, "-S", "-c", METER, peaks.name, *map(str, command)]
        result = subprocess.run(words, env=env, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{command[0]} failed with exit code {result.returncode}:\n{result.stderr}")
        return Finished(result.stdout, 1024 * max(map(int, peaks)))


def overrides(settings: Mapping[str, object]) -> list[str]:
    return [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]


def job_arguments(output: Path, settings: Mapping[str, object]) -> list[object]:
    """A config and its overrides, for these dotted settings."""
    config = output.with_suffix(".yaml")
    config.write_text(f"output: {{dir: {json.dumps(str(output))}}}\n")
    return [config, *overrides(settings)]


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
