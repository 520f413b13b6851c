"""Decodes greedily with transformers, unquantized, and prints when each step's tokens came, as JSON."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from workbench import read_jsonl


class Clock:
    """A streamer. It gets the prompts, and then each step's tokens once they are on the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: Any) -> None:
        self.times.append(time.monotonic())

    def end(self) -> None:
        print(json.dumps({"arrivals": self.times[1:]}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path, nargs="+", help="each file is one batch")
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    options = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=getattr(torch, options.dtype), device_map=options.device, attn_implementation="sdpa"
    )
    model.generation_config.eos_token_id = None
    for path in options.prompts:
        ids = torch.tensor([row["input_ids"] for row in read_jsonl(path)], device=options.device)
        with torch.inference_mode():
            model.generate(ids, max_new_tokens=options.tokens, do_sample=False, streamer=Clock())


if __name__ == "__main__":
    main()
