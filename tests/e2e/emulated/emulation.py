"""Sets up the emulator for one command, whatever scripts/emulate was given."""

from recording import Trace

FAULT = 99  # The emulator's exit code.
ON_CPU = {"distributed.device": "cpu"}


def emulator(gpu="h100", **settings):
    """The `env` of a command, from the EMULATOR_* variables of docs/testing.md in lower case."""
    chosen = {"gpu": gpu, "order": "early", "memory": "", **settings}
    return {f"EMULATOR_{name.upper()}": str(int(value) if value is True else value) for name, value in chosen.items()}


def read_trace(folder, rank=0):
    return Trace.read(folder / f"rank-{rank}.jsonl")
