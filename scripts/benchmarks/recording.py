"""Records a job of any size on emulated GPUs: what it allocates, launches and waits for. Nothing is computed."""

import itertools
import json
import math
import os
import struct
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import workbench
from architectures import Architecture
from workbench import Shape

Event = dict[str, Any]  # A line of the emulator's trace.
ATTENTION_KERNELS = ("flash_fwd", "flash_bwd", "fmha_cutlass", "delta_rule", "ssd_")


def write_sparse(path: Path, sizes: Mapping[str, tuple[int, ...]]) -> None:
    """Safetensors in bfloat16, but for MXFP4's bytes. The weights are a hole in the file, and take no disk."""
    header, begins, end = {}, {}, 0
    for name, size in sizes.items():
        dtype, width = ("U8", 1) if name.endswith(("_blocks", "_scales")) else ("BF16", 2)
        begins[name], end = end, end + width * math.prod(size)
        header[name] = {"dtype": dtype, "shape": size, "data_offsets": [begins[name], end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        start = file.tell()
        file.truncate(start + end)
        # The host checks scales, and the emulator does not read a hole.
        for name in (name for name in sizes if name.endswith("_scales")):
            file.seek(start + begins[name])
            file.write(bytes(math.prod(sizes[name])))


def all_weights(shape: Shape) -> dict[str, tuple[int, ...]]:
    return {name: size for part in workbench.weight_parts(shape) for name, size in part.items()}


def write_sparse_model(folder: Path, shape: Shape | Architecture) -> Path:
    if isinstance(shape, Architecture):
        write_sparse(shape.write_config(folder) / "model.safetensors", shape.sizes())
    else:
        write_sparse(workbench.write_config(folder, shape) / "model.safetensors", all_weights(shape))
    return folder


def write_sparse_adapter(folder: Path, base: Path, shape: Shape, rank: int = 16) -> Path:
    """LoRA on each layer whose name ends in _proj."""
    layers = {name: size for name, size in all_weights(shape).items() if name.endswith("_proj.weight")}
    factors: dict[str, tuple[int, ...]] = {}
    for name, (outputs, inputs) in layers.items():
        module = f"base_model.model.{name.removesuffix('.weight')}"
        factors |= {f"{module}.lora_A.weight": (rank, inputs), f"{module}.lora_B.weight": (outputs, rank)}
    targets = sorted({name.split(".")[-2] for name in layers})
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": rank, "target_modules": targets}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({**config, "lora_alpha": 2 * rank}))
    write_sparse(folder / "adapter_model.safetensors", factors)
    return folder


@dataclass
class Trace:
    """One rank's events. A launch has its kernel's name in place of its number."""

    events: list[Event]

    @staticmethod
    def read(path: Path) -> "Trace":
        whole_lines = path.read_text().split("\n")[:-1]  # A killed process may leave part of one.
        events = [json.loads(line) for line in whole_lines]
        names = {event["id"]: event["name"] for event in events if event["event"] == "kernel"}
        for event in events:
            if event["event"] == "launch":
                event["kernel"] = names[event["kernel"]]
        # LibTorch follows a copy that waits with a wait of its own. The host stops once.
        pairs = itertools.pairwise([*events, {}])
        return Trace(
            [now for now, then in pairs if now.get("call") != "cudaMemcpyAsync" or then.get("event") != "host_wait"]
        )

    def of(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event["event"] in kinds]

    def peak(self, kind: str) -> int:
        return max((event["bytes"] for event in self.of(kind)), default=0)

    def launches(self, *parts_of_name: str) -> list[Event]:
        return [event for event in self.of("launch") if any(part in event["kernel"] for part in parts_of_name)]

    def steps(self) -> list["Trace"]:
        """Those that update the adapter. A step ends by synchronizing the device."""
        steps = [Trace([])]
        for event in self.events:
            steps[-1].events.append(event)
            if event.get("call") == "cudaDeviceSynchronize":
                steps.append(Trace([]))
        return [step for step in steps if step.launches("FusedAdam")]

    def waits_among_blocks(self) -> list[Event]:
        """The host's waits from the first kernel of attention or a recurrence to the last."""
        attention = {id(event) for event in self.launches(*ATTENTION_KERNELS)}
        places = [place for place, event in enumerate(self.events) if id(event) in attention]
        return Trace(self.events[places[0] : places[-1]]).of("host_wait")


@dataclass(frozen=True)
class Recording:
    plan: Any  # As `peftrun plan --json` gives it on those GPUs.
    traces: list[Trace]  # By rank.


@dataclass(frozen=True)
class RecordedJob:
    shape: Shape | Architecture
    lengths: list[int]  # Of the examples, or of the prompts.
    gpu: str
    gpus: int = 1
    memory: int | None = None  # In bytes, where it is not the GPU's own.
    settings: Mapping[str, object] = field(default_factory=dict)

    def record(self, scratch: Path) -> Recording:
        """The whole run. This and the other records need the PATH of scripts/emulate."""
        arguments, environment = self._prepare(scratch)
        planned = workbench.run(["peftrun", "plan", *arguments, "--ranks", self.gpus, "--json"], env=environment)
        workbench.run(["peftrun", "train", *arguments], self.gpus, env=environment)
        traces = [Trace.read(scratch / f"rank-{rank}.jsonl") for rank in range(self.gpus)]
        return Recording(json.loads(planned.stdout), traces)

    def record_step(self, scratch: Path) -> Trace:
        """The second step on one GPU, of all the examples, with each launch's bytes. The run is killed then,
        before it saves gigabytes."""
        arguments, environment = self._prepare(scratch)
        ours = {"train.batch_size": len(self.lengths), "train.max_steps": 1000, "data.max_length": max(self.lengths)}
        ours["output.keep"] = 1  # The disk must have room for them, though none is saved.
        if clashes := self.settings.keys() & {*ours, "distributed.device", "data.train", "data.eval"}:
            sys.exit(f"a recorded step chooses {', '.join(sorted(clashes))} itself; leave that out")
        command = list(map(str, ["peftrun", "train", *arguments, *(f"{key}={value}" for key, value in ours.items())]))
        metrics, log = scratch / "output/metrics.jsonl", scratch / "log"
        environment["EMULATOR_TRAFFIC"] = "1"
        with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as run:
            while not metrics.exists() or metrics.read_text().count("\n") < 2:
                if run.poll() is not None:
                    sys.exit(f"the recorded job ended with exit code {run.returncode}:\n{log.read_text()}")
                time.sleep(0.05)
            run.kill()
        tokens = json.loads(metrics.read_text().splitlines()[1])["tokens"]
        if tokens != sum(self.lengths):
            sys.exit(f"the recorded step has {tokens} tokens, and its examples have {sum(self.lengths)}")
        return Trace.read(scratch / "rank-0.jsonl").steps()[1]

    def record_token(self, scratch: Path, with_lora: bool = True) -> Trace:
        """The step that gives each prompt its third token, under NF4, with each launch's bytes."""
        assert isinstance(self.shape, Shape)
        _, environment = self._prepare(scratch)
        model = scratch / "model"
        workbench.write_tokenizer(model, self.shape.vocabulary)
        if with_lora:
            model = write_sparse_adapter(scratch / "adapter", model, self.shape)
        settings = workbench.overrides({"model.quantization": "nf4", "distributed.device": "cuda", **self.settings})
        command = ["peftrun", "generate", model, "--prompts", scratch / "rows.jsonl", "--max-tokens=3", *settings]
        workbench.run(command, env={**environment, "EMULATOR_TRAFFIC": "1"})
        events = Trace.read(scratch / "rank-0.jsonl").events
        # A step ends by copying its logits to the host. A router's choices may go there too, but have another size.
        reads = [place for place, event in enumerate(events) if event.get("to", "device") != "device"]
        *_, second, third = (place for place in reads if events[place]["bytes"] == events[reads[-1]]["bytes"])
        return Trace(events[second + 1 : third + 1])

    def _prepare(self, scratch: Path) -> tuple[list[object], dict[str, str]]:
        """Writes the job's files, and gives its arguments and environment."""
        rows = [{"input_ids": [1] * length} for length in self.lengths]
        settings = {
            "model.path": write_sparse_model(scratch / "model", self.shape),
            "data.train": workbench.write_jsonl(scratch / "rows.jsonl", rows),
            "distributed.device": "cuda",
            **self.settings,
        }
        return workbench.job_arguments(scratch / "output", settings), {
            **os.environ,
            "EMULATOR_DRY": "1",
            "EMULATOR_ORDER": "early",
            "EMULATOR_GPU": self.gpu,
            "EMULATOR_GPUS": str(self.gpus),
            "EMULATOR_MEMORY": str(self.memory or ""),
            "EMULATOR_TRACE": str(scratch),
            "PEFTRUN_HOST_MEMORY": "1024GiB",  # Pinned memory is never touched.
            "PEFTRUN_CACHE": str(scratch / "cache"),
        }
