"""Tokens a second in training and decoding, beside the unfused kernels and the Python stack. The costliest kernels."""

import json
import math
import shutil
import statistics
import sys
from collections.abc import Mapping
from typing import Any

import workbench
from workbench import Shape

from gpu_kit import decoding
from gpu_kit.stage import ROOT, Stage, describe_settings, last_line

BATCH_SIZE = 8
STEPS = 4  # The first warms up.
KERNELS_SHOWN = 20
DORAS: dict[str, Mapping[str, object]] = {
    "DoRA": {"adapter.type": "dora"},
    "DoRA with dropout": {"adapter.type": "dora", "adapter.dropout": 0.05},
}


class Comparison:
    def __init__(self, stage: Stage, title: str, shape: Shape) -> None:
        self.stage = stage
        self.title = title
        self.length = stage.sizes.length
        self.dtype = stage.dtype
        self.model = stage.model(shape)
        self.rows = workbench.write_rows(
            stage.scratch / "rows.jsonl", BATCH_SIZE * STEPS, self.length, shape.vocabulary
        )
        self.our_rates: dict[str, float] = {}  # By adapter, with the fast kernels.
        self.settings = {
            "model.path": self.model,
            "model.dtype": self.dtype,
            "data.train": self.rows,
            "data.max_length": self.length,
            "data.shuffle": False,
            "train.batch_size": BATCH_SIZE,
            "distributed.device": stage.device,
        }

    def add_row(self, adapter: str, trainer: str, steps: list[Any], note: str = "") -> float:
        rate = BATCH_SIZE * self.length / statistics.median(float(step["seconds"]) for step in steps[1:])
        is_ok = len(steps) == STEPS and all(math.isfinite(step["loss"]) for step in steps)
        name, ours = f"{self.title}, {adapter}: {trainer}", self.our_rates.get(adapter)
        self.stage.check(name, "pass" if is_ok else "FAIL", f"{rate:.0f} tokens/s{note}")
        self.stage.figures(
            f"Training at LoRA rank 16 on all linear layers, {self.dtype}, {BATCH_SIZE} × {self.length} tokens a step",
            {
                "Model": self.title,
                "Adapter": adapter,
                "Trainer": trainer,
                "Tokens/s": round(rate),
                "peftrun's speed over it": f"{ours / rate:.2f}×" if ours else "",
                "First loss": f"{steps[0]['loss']:.4f}",
            },
        )
        return rate

    def time_peftrun(self, adapter: str, adapter_settings: Mapping[str, object]) -> None:
        settings = {**self.settings, **adapter_settings}
        with self.stage.attempt(f"{self.title}, {adapter}: peftrun"):
            chosen = describe_settings(self.stage.plan(settings))
            steps = self.stage.train(settings)[1]
            self.our_rates[adapter] = self.add_row(adapter, "peftrun, NF4", steps, f"; {chosen}")
        with self.stage.attempt(f"{self.title}, {adapter}: peftrun's unfused kernels"):
            steps = self.stage.train({**settings, "distributed.kernels": "unfused"})[1]
            self.add_row(adapter, "peftrun, NF4, unfused kernels", steps)

    def time_peer(self, quantization: str) -> None:
        """In micro-batches of two examples, and with gradient checkpointing only if it does not fit without."""
        command = [sys.executable, ROOT / "scripts/benchmarks/peer.py", self.model, self.rows]
        command += [f"--batch-size={BATCH_SIZE}", f"--micro-batches={BATCH_SIZE // 2}", f"--dtype={self.dtype}"]
        command += [f"--device={self.stage.device}", f"--quantization={quantization}"]
        trainer = f"transformers + PEFT, {'NF4' if quantization == 'nf4' else 'unquantized'}"
        result = self.stage.run(command)
        if "OutOfMemoryError" in result.stderr:
            trainer += ", gradient checkpointing"
            result = self.stage.run([*command, "--recompute"])
        if result.returncode != 0:
            raise RuntimeError(f"exit code {result.returncode}: {last_line(result.stderr)}")
        steps = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
        self.add_row("LoRA", trainer, steps)

    def profile(self) -> None:
        step = json.loads(self.stage.run_job(["probe_profile"], self.settings))
        events = sorted(step["events"], key=lambda event: -event["seconds"])
        calls, seconds = (sum(event[key] for event in events) for key in ("calls", "seconds"))
        # On the CPU the profiler sees only LibTorch's operators, and counts one inside another twice.
        kind = "kernels and copies" if self.stage.device == "cuda" else "LibTorch operators"
        detail = f"{calls} {kind} take {1000 * seconds:.0f} ms of a profiled step's {1000 * step['seconds']:.0f}"
        self.stage.check(f"{self.title}: profile", "pass" if events else "FAIL", detail)
        for event in events[:KERNELS_SHOWN]:
            self.stage.figures(
                f"{self.title}: the {KERNELS_SHOWN} costliest {kind} of a step of peftrun",
                {
                    "ms": f"{1000 * event['seconds']:.2f}",
                    "Of the step": f"{event['seconds'] / step['seconds']:.1%}",
                    "Calls": event["calls"],
                    "Name": f"`{event['name'][:160]}`",
                },
            )


def run(stage: Stage) -> None:
    for title, shape in [stage.sizes.dense, stage.sizes.experts]:
        with stage.attempt(f"{title}: writing the model"):
            comparison = Comparison(stage, title, shape)
            comparison.time_peftrun("LoRA", {})
            if not shape.experts:
                decoding.compare(stage, title, shape, adapter=stage.scratch / "output")
                for adapter, settings in DORAS.items():
                    comparison.time_peftrun(adapter, settings)
            # bitsandbytes leaves transformers' fused experts as they are.
            for quantization in ["none"] if shape.experts else ["none", "nf4"]:
                with stage.attempt(f"{title}: transformers + PEFT, quantization {quantization}"):
                    comparison.time_peer(quantization)
            with stage.attempt(f"{title}: profile"):
                comparison.profile()
            shutil.rmtree(comparison.model)  # No later stage needs it, and the next needs its room.
