"""The arithmetic that this machine can do, and the arithmetic that a token needs."""

import os
from pathlib import Path

import workbench


def measure_peak(scratch: Path) -> float:
    """Float32 operations a second, on all cores."""
    program, source = scratch / "fma_peak", Path(__file__).with_name("fma_peak.c")
    # GCC's tuning for some AMD cores splits a chain of fused operations in two.
    flags = ["-O3", "-march=native", "-mtune=skylake-avx512", "-mprefer-vector-width=512", "-ffp-contract=fast"]
    workbench.run([os.environ.get("CC", "cc"), *flags, "-pthread", source, "-o", program])
    return 1e9 * float(workbench.run([program, len(os.sched_getaffinity(0))]).stdout)


def operations_a_token(shape: workbench.Shape, length: int, rank: int = 16) -> int:
    """For LoRA without recomputation. A frozen weight takes part in two matmuls, and a trained one in three."""
    hidden, inner, kv_width = shape.hidden, shape.intermediate, shape.hidden // shape.heads * shape.kv_heads
    linears = 2 * [(hidden, hidden)] + 2 * [(hidden, kv_width)] + 3 * [(hidden, inner)]
    block = sum(4 * rows * columns + 6 * rank * (rows + columns) for rows, columns in linears)
    attention = 6 * length * hidden  # Six products, each over the causal half.
    return shape.layers * (block + attention) + 4 * shape.vocabulary * hidden
