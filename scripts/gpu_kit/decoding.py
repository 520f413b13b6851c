"""The speed stage's part on decoding."""

from pathlib import Path

import workbench
from decoders import Decoding, peer_command, peer_rates
from workbench import Shape

from gpu_kit.stage import Stage, last_line

PROMPTS = (1, 16)
TIMED_TOKENS = 64


def compare(stage: Stage, title: str, shape: Shape, adapter: Path) -> None:
    """`adapter` was trained on stage.model(shape). transformers gets that model alone, as if it had been merged."""
    model, length = stage.model(shape), stage.sizes.length // 16
    works = [
        Decoding.of_random_prompts(stage.scratch, count, length, shape.vocabulary, TIMED_TOKENS) for count in PROMPTS
    ]
    rates: dict[str, list[float]] = {}
    for name, kernels in [("peftrun", "fast"), ("Unfused kernels", "unfused")]:
        with stage.attempt(f"{title}, decoding: {name}"):
            workbench.write_tokenizer(adapter, shape.vocabulary)
            settings = {"model.dtype": stage.dtype, "distributed.device": stage.device, "distributed.kernels": kernels}
            rates[name] = [work.time_peftrun(adapter, settings) for work in works]
    with stage.attempt(f"{title}, decoding: transformers"):
        flags = [f"--device={stage.device}", f"--dtype={stage.dtype}"]
        result = stage.run(peer_command("transformers_decoder.py", model, works, *flags))
        if result.returncode != 0:
            raise RuntimeError(f"exit code {result.returncode}: {last_line(result.stderr)}")
        rates["transformers"] = peer_rates(result.stdout, works)
    for name, side in rates.items():
        stage.check(f"{title}, decoding: {name}", "pass", f"{' and '.join(f'{rate:.0f}' for rate in side)} tokens/s")
    for index, work in enumerate(works):
        row: dict[str, object] = {"Prompts": work.count}
        for name, side in rates.items():
            row[name] = round(side[index])
            if name != "peftrun" and "peftrun" in rates:
                row[f"Over {name.lower()}"] = f"{rates['peftrun'][index] / side[index]:.2f}×"
        stage.figures(
            f"{title}: tokens/s of greedy decoding in {stage.dtype}, after {length} tokens. "
            "peftrun has NF4 and LoRA, and transformers neither",
            row,
        )
