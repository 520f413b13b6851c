"""The kernels' and the ops' small cases under compute-sanitizer."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from gpu_kit.stage import Stage

RUNS = [*((tool, "test_kernels_cuda") for tool in ("memcheck", "racecheck", "synccheck")), ("memcheck", "test_ops")]
# The tool can exit with 0 when it has checked nothing, or has lost the program's exit code. So both must say so.
PROGRAM_PASSED = r"no canaries: (\d+) of \1 checks passed|All tests passed|assertions: +(\d+) \| +\2 passed"
TOOL_FOUND_NOTHING = r"(ERROR|RACECHECK) SUMMARY: 0 "


def run(stage: Stage) -> None:
    if stage.device == "cpu":
        stage.check("compute-sanitizer", "skipped", "it needs a GPU")
        return
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if sanitizer is None:
        stage.check("compute-sanitizer", "FAIL", "it is not on PATH; add its folder, or set CUDA_HOME")
        return

    def check(tool: str, program: str) -> None:
        # A program starts through its launcher. Without LibTorch's cache, a tensor's bounds are its allocation's.
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--target-processes", "all", program]
        stage.check_command(
            f"{tool}: {program}", command, PROGRAM_PASSED, TOOL_FOUND_NOTHING, PYTORCH_NO_CUDA_MEMORY_CACHING="1"
        )

    with ThreadPoolExecutor() as pool:
        for done in [pool.submit(check, tool, program) for tool, program in RUNS]:
            done.result()
