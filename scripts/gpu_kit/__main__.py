"""Checks and times peftrun on this machine, and writes report.md and a log for each stage to the output folder.

Exits with 1 if a stage failed.
"""

import argparse
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import workbench

from gpu_kit import curves, kernels, memory, sanitizer, speed
from gpu_kit.isolation import run_isolated
from gpu_kit.report import Report
from gpu_kit.stage import ROOT, Stage

STAGES = {"kernels": kernels, "sanitizer": sanitizer, "curves": curves, "memory": memory, "speed": speed}
# With the time to start and to end one, a stage stays under 8 minutes and all stay within 20.
STAGE_SECONDS = 465
TOTAL_SECONDS = 1150
SCRATCH_BYTES = 25e9  # One model at a time, and its checkpoint.
RESERVED_SECONDS = 90  # For each stage that is still to come.


def describe_machine(device: str) -> dict[str, str]:
    def version_of(package: str) -> str:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return "missing"

    ours = subprocess.run(["peftrun", "--version"], capture_output=True, text=True, check=False)
    versions = [" ".join(line.split()) for line in (ours.stdout + ours.stderr).split("Built with")[0].splitlines()]
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return {
        "Device": ", ".join(gpus) if device == "cuda" else "the CPU, with tiny shapes. **No figure is a GPU's.**",
        "Cores": str(len(os.sched_getaffinity(0))),
        "Program": ", ".join(versions),
        "Commit": (ROOT / "COMMIT").read_text().strip() if (ROOT / "COMMIT").exists() else "that of the checkout",
        "Peer": ", ".join(f"{name} {version_of(name)}" for name in ["torch", "transformers", "peft", "bitsandbytes"]),
    }


def set_environment(device: str, gpus: int, scratch: Path) -> None:
    """For all that the stages start: no network, and none of the user's caches."""
    os.environ.update(
        PEFTRUN_TEST_DEVICE=device,
        PEFTRUN_TEST_GPUS=str(gpus),
        PEFTRUN_CACHE=str(scratch / "tokens"),
        PEFTRUN_TEST_HANG_SECONDS="90",
        HF_HUB_OFFLINE="1",
        PYTHONUNBUFFERED="1",
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_pml="ob1",
        OMPI_MCA_btl="self,sm",
    )


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    workbench.add_names(parser, "STAGE", STAGES, list(STAGES))
    parser.add_argument("--output", type=Path, required=True, help="a folder; stages that run again replace their part")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the kit, on tiny shapes")
    parser.add_argument("--scratch", type=Path, help="a folder with 25 GB free for the models; by default TMPDIR")
    options = parser.parse_intermixed_args()
    gpus = torch.cuda.device_count() if options.device == "cuda" else 0
    if options.device == "cuda" and gpus == 0:
        parser.error("torch sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or try the kit with --device cpu")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(options.scratch or tempfile.gettempdir()).free
        if gpus and free < SCRATCH_BYTES and {"memory", "speed"} & set(options.names):
            parser.error(f"the models need {SCRATCH_BYTES / 1e9:.0f} GB, and {free / 1e9:.0f} are free; give --scratch")
        report = Report(options.output, describe_machine(options.device))
        temporary = tempfile.TemporaryDirectory(prefix="gpu-kit-", dir=options.scratch)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # So that the stage ends and the models go.

    names = [name for name in STAGES if name in options.names]
    verdicts = []
    with temporary as folder:
        scratch = Path(folder).absolute()
        set_environment(options.device, gpus, scratch)
        for index, name in enumerate(names):
            print(f"{name}: ", end="", flush=True)
            now = time.monotonic()
            seconds_left = TOTAL_SECONDS - (now - started) - RESERVED_SECONDS * (len(names) - index - 1)
            stage = Stage(options.device, gpus, scratch, scratch / f"{name}.jsonl")
            try:
                run_isolated(STAGES[name].run, stage, options.output / f"{name}.log", min(STAGE_SECONDS, seconds_left))
            finally:
                seconds = time.monotonic() - now
                verdicts.append(report.add(name, STAGES[name].__doc__ or "", seconds, stage.results()))
                print(f"{verdicts[-1]}, in {seconds:.0f} s", flush=True)
    print(f"The report is {options.output / 'report.md'}")
    return int("FAIL" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
