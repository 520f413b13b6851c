"""The arithmetic of attention and of the recurrences, which a launch's record does not state."""

import math
import re

from workbench import DELTA_HEAD_SIZE, MAMBA_STATE_SIZE, Shape

FLASH_TILE = 128  # Queries, whose windows a thread block covers together.
SSD_CHUNK = 64  # Tokens, and also the side of a state's tile.
SSD_BATCH_HEADS = 4
DELTA_CHUNK = 64  # Tokens, and also the value columns of a scan's thread block.


def attended_keys(kernel: str, shape: Shape, length: int) -> float:
    """The mean for a query. After its traits, flash attention's template has Is_dropout, Is_causal and Is_local."""
    has_window = re.search(r"flash_\w+<.*> >, \w+, \w+, true", kernel)
    return min(length / 2, shape.window + FLASH_TILE) if has_window else length / 2


def ssd_flops(kernel: str, thread_blocks: int, shape: Shape, length: int) -> float:
    """The matmuls of kernels/cuda/ssd*.cu, all in float32. Other kernels get 0."""
    if not shape.mamba_heads:
        return 0
    chunk, head_size = SSD_CHUNK, 2 * shape.hidden // shape.mamba_heads
    by_group, by_head = 2 * chunk * chunk * MAMBA_STATE_SIZE, 2 * chunk * chunk * head_size
    by_state = 2 * chunk * MAMBA_STATE_SIZE * head_size
    by_kernel = {
        **dict.fromkeys(["ssd_pass_states", "ssd_pass_state_grads"], (math.ceil(length / chunk) - 1) * 2 * chunk**3),
        "ssd_chunk_outputs": by_group + SSD_BATCH_HEADS * (by_state + by_head),
        "ssd_chunk_grads": 3 * by_group + SSD_BATCH_HEADS * (3 * by_state + 2 * by_head),
    }
    return float(thread_blocks * by_kernel.get(kernel, 0))


def delta_rule_flops(kernel: str, thread_blocks: int, shape: Shape, length: int) -> float:
    """The matmuls of kernels/cuda/delta_*, all in float32. Other kernels get 0."""
    chunk, size = DELTA_CHUNK, DELTA_HEAD_SIZE
    square, by_head, by_state = 2 * chunk**3, 2 * chunk * chunk * size, 2 * chunk * size * size
    scan = math.ceil(length / chunk) * (3 * by_head + 2 * square)
    by_kernel = {
        "delta_rule_prepare": 2 * by_head + square / 2,
        "delta_rule_scan": scan,
        "delta_rule_scan_backward": scan,
        "delta_rule_chunk_grads": shape.delta_group * (4 * by_state + 8 * by_head),
    }
    return thread_blocks * by_kernel.get(kernel, 0)
