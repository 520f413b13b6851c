"""Estimates the time of a recorded step on a GPU, from its work and a few fixed rates."""

import re
from collections import defaultdict
from dataclasses import dataclass

from mixer_work import attended_keys, delta_rule_flops, ssd_flops
from recording import Event, Trace
from workbench import Shape


@dataclass(frozen=True)
class Rates:
    """A second's FLOPs in a GEMM of 16 bits and of float32, and its bytes of memory."""

    narrow_flops: float
    float32_flops: float
    bytes: float

    @staticmethod
    def from_data_sheet(narrow_teraflops: float, float32_teraflops: float, terabytes: float) -> "Rates":
        """Scaled by what an H100 reaches of its own sheet: 798 of 989 TFLOP/s, and 3.0 of 3.35 TB/s."""
        flops = 1e12 * 798 / 989
        return Rates(narrow_teraflops * flops, float32_teraflops * flops, 1e12 * terabytes * 3.0 / 3.35)


RATES = {
    "h100": Rates.from_data_sheet(989, 67, 3.35),
    "a100": Rates.from_data_sheet(312, 19.5, 2.04),
    "rtx3090": Rates.from_data_sheet(71, 35.6, 0.936),
    "rtx5090": Rates.from_data_sheet(209.5, 104.8, 1.79),
    "t4": Rates.from_data_sheet(65, 8.1, 0.32),
}
# Of the GEMM rate. FlashAttention-2's paper gives 335 TFLOP/s on an H100. Our matmuls use the same mma.sync, and so
# get this share too.
ATTENTION_SHARE = 335 / 798
# Both are assumed: a kernel's start and end on the GPU, and the host's time to get through LibTorch to a launch.
GPU_LAUNCH_SECONDS = 4e-6
HOST_LAUNCH_SECONDS = 8e-6
THIN_GEMM = 256  # A GEMM with a side of at most this is listed apart, as an adapter's are.
ELEMENT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}


@dataclass
class Work:
    launches: int = 0
    flops: float = 0
    bytes: float = 0
    seconds: float = 0  # On the GPU.
    weight_bytes: float = 0  # Of `bytes`, those that our kernels read as they are stored.

    def add(self, other: "Work") -> None:
        self.launches += other.launches
        self.flops += other.flops
        self.bytes += other.bytes
        self.seconds += other.seconds
        self.weight_bytes += other.weight_bytes


def short_name(kernel: str) -> str:
    """Without namespaces and template arguments. LibTorch's general kernels are told apart by their operation."""
    name = re.split(r"[<(]", kernel.replace("(anonymous namespace)", "").removeprefix("void "))[0].split("::")[-1]
    operation = re.search(
        r"(\w+)_kernel_(?:cuda|impl)[<(]at::(?!native)|CUDAFunctor\w*?_(\w+)|(\w+)(?:Functor|_functor|Ops)<\w", kernel
    )
    if not re.search("elementwise|reduce_kernel|multi_tensor", name) or operation is None:
        return name
    return f"{'reduce' if 'reduce' in name else 'elementwise'} {next(filter(None, operation.groups())).lower()}"


class Estimate:
    """One stream's timeline. A kernel takes the sum of its launch, its FLOPs and its bytes, and starts once the
    host has launched it. Other streams are taken to overlap it. All examples have `length` tokens."""

    def __init__(self, step: Trace, rates: Rates, length: int, shape: Shape) -> None:
        self._rates, self._length, self._shape = rates, length, shape
        self.by_kernel: dict[str, Work] = defaultdict(Work)
        self.host_waits = 0
        names = {name: short_name(name) for name in {event["kernel"] for event in step.of("launch")}}
        host = gpu = 0.0
        for event in step.of("launch", "gemm", "copy", "fill", "host_wait"):
            if event["event"] == "host_wait":
                self.host_waits += 1
                host = max(host, gpu)
                continue
            host += HOST_LAUNCH_SECONDS
            if event["stream"] != 0:
                continue
            name, work = self._gemm(event) if event["event"] == "gemm" else self._other(event, names)
            self.by_kernel[name].add(work)
            gpu = max(host, gpu) + work.seconds
        self.seconds = max(host, gpu)

    def total(self, prefix: str = "") -> Work:
        total = Work()
        for name, work in self.by_kernel.items():
            if name.startswith(prefix):
                total.add(work)
        return total

    def _work(self, moved: float, flops: float = 0, flop_rate: float = 1, launches: int = 1) -> Work:
        return Work(launches, flops, moved, GPU_LAUNCH_SECONDS + flops / flop_rate + moved / self._rates.bytes)

    def _gemm(self, event: Event) -> tuple[str, Work]:
        m, n, k, batches = (event[size] for size in ("m", "n", "k", "batches"))
        operands = (m + n) * k * ELEMENT_BYTES[event["type"]]
        result = m * n * ELEMENT_BYTES[event["result_type"]] * (2 if event["accumulates"] else 1)
        rate = self._rates.float32_flops if event["type"] == "float32" else self._rates.narrow_flops
        traits = {
            "thin": min(m, n, k) <= THIN_GEMM,
            "float32": event["type"] == "float32",
            "misaligned": not event["aligned"],
        }
        name = ", ".join(["GEMM", *(trait for trait, holds in traits.items() if holds)])
        return name, self._work(batches * (operands + result), 2 * batches * m * n * k, rate)

    def _packed(self, event: Event, name: str) -> tuple[str, Work]:
        """One of our kernels, whose work the emulator takes from its call."""
        rate = ATTENTION_SHARE * (self._rates.float32_flops if event["float32"] else self._rates.narrow_flops)
        work = self._work(event["bytes"], event["flops"], rate)
        work.weight_bytes = event["weight_bytes"]
        return f"GEMM, {name}" if event["flops"] else name, work

    def _other(self, event: Event, names: dict[str, str]) -> tuple[str, Work]:
        if event["event"] != "launch":
            sides = 2 if event.get("from") == event.get("to") == "device" else 1
            return "copies and fills", self._work(sides * event["bytes"], launches=0)
        name = names[event["kernel"]]
        if "weight_bytes" in event:
            return self._packed(event, name)
        is_backward = name.startswith(("flash_bwd_dq_dk_dv", "fmha_cutlassB"))
        if not is_backward and not name.startswith(("flash_fwd", "fmha_cutlassF")):
            flops = delta_rule_flops(name, event["grid"][0], self._shape, self._length)
            flops += ssd_flops(name, event["grid"][0], self._shape, self._length)
            return name, self._work(event["bytes"], flops, ATTENTION_SHARE * self._rates.float32_flops)
        # The grid's last two sizes are heads and examples. Keys are read again from the cache, so the sampled
        # bytes do not hold: the forward pass moves four matrices of 16 bits, and the backward pass eight.
        elements = event["grid"][1] * event["grid"][2] * self._length * self._shape.head_size
        flops = 4 * elements * attended_keys(event["kernel"], self._shape, self._length) * (2.5 if is_backward else 1)
        rate = ATTENTION_SHARE * (self._rates.float32_flops if "_f32_" in name else self._rates.narrow_flops)
        return f"attention {'backward' if is_backward else 'forward'}", self._work(
            elements * (16 if is_backward else 8), flops, rate
        )
