"""Records a job of any size on emulated GPUs: what it allocates, launches and waits for. Nothing is computed."""

import itertools
import json
import math
import os
import struct
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import workbench
from workbench import Shape

Event = dict[str, Any]  # A line of the emulator's trace.
ATTENTION_KERNELS = ("flash_fwd", "flash_bwd", "fmha_cutlass")


def write_sparse_model(folder: Path, shape: Shape) -> Path:
    """Its bfloat16 weights are a hole in the file, so they take no disk."""
    workbench.write_config(folder, shape)
    header, end = {}, 0
    for name, size in itertools.chain.from_iterable(part.items() for part in workbench.weight_parts(shape)):
        begin, end = end, end + 2 * math.prod(size)
        header[name] = {"dtype": "BF16", "shape": size, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    return folder


@dataclass
class Trace:
    """One rank's events. A launch has its kernel's name in place of its number."""

    events: list[Event]

    @staticmethod
    def read(path: Path) -> "Trace":
        events = workbench.read_jsonl(path)
        names = {event["id"]: event["name"] for event in events if event["event"] == "kernel"}
        for event in events:
            if event["event"] == "launch":
                event["kernel"] = names[event["kernel"]]
        return Trace(events)

    def of(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event["event"] in kinds]

    def peak(self, kind: str) -> int:
        return max((event["bytes"] for event in self.of(kind)), default=0)

    def launches(self, *parts_of_name: str) -> list[Event]:
        return [event for event in self.of("launch") if any(part in event["kernel"] for part in parts_of_name)]

    def steps(self) -> list["Trace"]:
        """A step ends by synchronizing the device. The first one here has the loading before it."""
        steps = [Trace([])]
        for event in self.events:
            steps[-1].events.append(event)
            if event.get("call") == "cudaDeviceSynchronize":
                steps.append(Trace([]))
        return [step for step in steps[:-1] if step.launches(*ATTENTION_KERNELS)]

    def waits_among_blocks(self) -> list[Event]:
        """The host's waits from the first attention kernel to the last."""
        attention = self.launches(*ATTENTION_KERNELS)
        first, last = (
            index for index, event in enumerate(self.events) if event is attention[0] or event is attention[-1]
        )
        return Trace(self.events[first:last]).of("host_wait")


@dataclass(frozen=True)
class Recording:
    plan: Any  # As `peftrun plan --json` gives it on those GPUs.
    traces: list[Trace]  # By rank.


@dataclass(frozen=True)
class RecordedJob:
    shape: Shape
    lengths: list[int]  # Of the examples.
    gpu: str
    gpus: int = 1
    memory: int | None = None  # In bytes, where it is not the GPU's own.
    settings: Mapping[str, object] = field(default_factory=dict)

    def record(self, scratch: Path, measures_traffic: bool = False) -> Recording:
        """It needs the PATH of scripts/emulate."""
        settings = {
            "model.path": write_sparse_model(scratch / "model", self.shape),
            "data.train": workbench.write_jsonl(scratch / "rows.jsonl", [{"input_ids": [1] * n} for n in self.lengths]),
            "distributed.device": "cuda",
            **self.settings,
        }
        arguments = workbench.job_arguments(scratch / "output", settings)
        environment = {
            **os.environ,
            "EMULATOR_DRY": "1",
            "EMULATOR_ORDER": "early",
            "EMULATOR_GPU": self.gpu,
            "EMULATOR_GPUS": str(self.gpus),
            "EMULATOR_MEMORY": str(self.memory or ""),
            "EMULATOR_TRAFFIC": str(int(measures_traffic)),
            "EMULATOR_TRACE": str(scratch),
            "PEFTRUN_HOST_MEMORY": "1024GiB",  # Pinned memory is never touched.
            "PEFTRUN_CACHE": str(scratch / "cache"),
        }

        def run(*command: object) -> str:
            result = subprocess.run(
                list(map(str, command)), env=environment, capture_output=True, text=True, check=False
            )
            if result.returncode != 0:
                raise RuntimeError(f"the recorded job ended with exit code {result.returncode}:\n{result.stderr}")
            return result.stdout

        plan = json.loads(run("peftrun", "plan", *arguments, "--ranks", self.gpus, "--json"))
        run(*(["mpirun", "--oversubscribe", "-n", self.gpus] if self.gpus > 1 else []), "peftrun", "train", *arguments)
        return Recording(plan, [Trace.read(scratch / f"rank-{rank}.jsonl") for rank in range(self.gpus)])
