"""Prints what `peftrun plan` predicts for large models on GPUs. It needs no GPU, and measures nothing.

The work: NF4, bfloat16, LoRA on all linear layers, and rows of 2,048 tokens.
"""

import argparse
import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path

import workbench
from architectures import BESIDE_EXPERTS, DEEPSEEK_V3, GLM_45_AIR, Architecture
from workbench import Shape

LLAMA_8B = workbench.SHAPES["llama-3.1-8b"]
LLAMA_70B = workbench.SHAPES["llama-3.1-70b"]
LLAMA_405B = Shape(16384, 53248, 126, 128, 8, 128256, tied=False)
LLAMA_2_70B = dataclasses.replace(LLAMA_70B, vocabulary=32000)
PEFT_EXAMPLE = {"adapter.rank": 8, "adapter.dropout": 0.1, "train.batch_size": 8, "train.micro_batch_tokens": 4096}

JOBS: list[tuple[str, Shape | Architecture, int, int, Mapping[str, object]]] = [
    ("Llama 3.1 8B", LLAMA_8B, 1, 24, {}),
    ("Llama 3.1 70B", LLAMA_70B, 2, 24, {}),
    ("Llama 3.1 70B", LLAMA_70B, 2, 80, {}),
    ("Llama 3.1 405B", LLAMA_405B, 8, 80, {}),
    ("GLM-4.5-Air", GLM_45_AIR, 4, 24, {}),
    ("GLM-4.5-Air, but for its routed experts", GLM_45_AIR, 4, 24, BESIDE_EXPERTS),
    ("DeepSeek-V3, LoRA rank 8", DEEPSEEK_V3, 8, 80, {"adapter.rank": 8}),
    ("DeepSeek-V3, but for its routed experts", DEEPSEEK_V3, 8, 80, BESIDE_EXPERTS),
    ("Llama 2 70B, as in PEFT's example", LLAMA_2_70B, 2, 40, {**PEFT_EXAMPLE, "distributed.offload": "none"}),
    ("The same", LLAMA_2_70B, 2, 24, {**PEFT_EXAMPLE, "distributed.offload": "weights"}),
]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    titles = [
        "Model",
        "GPUs",
        "A GPU",
        "The host",
        "Micro-batch",
        "Recomputes",
        "Offload",
        "Expert units",
        "Passes",
        "Gathered a step",
    ]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for title, shape, gpus, gigabytes, settings in JOBS:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            model = scratch / "model"
            job = {
                "model.path": workbench.write_config(model, shape)
                if isinstance(shape, Shape)
                else shape.write_config(model),
                "data.train": workbench.write_rows(scratch / "rows.jsonl", 16, 2048, LLAMA_2_70B.vocabulary),
                **settings,
            }
            plan = workbench.plan(scratch / "output", job, "--ranks", gpus, "--memory", f"{gigabytes}GB")
        chosen, step = plan["settings"], plan["per_step"]
        cells = [
            title,
            f"{gpus} × {gigabytes} GB",
            f"{plan['bytes_per_rank'] / 1e9:.1f} GB{'' if plan['fits'] else ', too much'}",
            f"{plan['bytes_per_host'] / 1e9:.0f} GB",
            chosen["micro_batch_tokens"],
            "Yes" if chosen["gradient_checkpointing"] else "No",
            chosen["offload"],
            chosen["expert_units"],
            step["sweeps"],
            f"{step['gathered_bytes'] / 1e9:.0f} GB",
        ]
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
