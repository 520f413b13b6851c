"""Has peftrun, transformers and llama.cpp decode in turn on the CPU, and prints ratios.

The work: SmolLM2-135M's shape with random weights, random prompts, greedy, all cores. Loading, the prefill and the
first few tokens are not timed. peftrun has NF4, and runs again with LoRA of rank 16 on all linear layers, which the
peers never have. transformers has float32. llama.cpp has IQ4_NL, is compiled for this processor, and counts with the
faster of its two kinds of attention.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import turns
import workbench
from decoders import Decoding, peer_command, peer_rates

SETTINGS = {"model.quantization": "nf4", "model.dtype": "float32", "distributed.device": "cpu"}


def train_adapter(scratch: Path, model: Path, vocabulary: int) -> Path:
    rows = workbench.write_rows(scratch / "rows.jsonl", 2, 8, vocabulary)
    workbench.train(scratch / "adapter", {**SETTINGS, "model.path": model, "data.train": rows, "train.batch_size": 1})
    return scratch / "adapter"


def sides_of(model: Path, adapter: Path, works: list[Decoding]) -> dict[str, Callable[[], list[float]]]:
    """Each gives its rate on each work."""

    def peer(variable: str, script: str, *flags: str) -> list[float]:
        return peer_rates(workbench.run(["env", variable, *peer_command(script, model, works, *flags)]).stdout, works)

    llama_cpp = (f"PYTHONPATH={os.environ['LLAMA_CPP']}", "llama_cpp_decoder.py")
    return {
        "peftrun": lambda: [work.time_peftrun(model, SETTINGS) for work in works],
        "llama.cpp": lambda: peer(*llama_cpp),
        "llama.cpp, flash attention": lambda: peer(*llama_cpp, "--flash-attention"),
        "peftrun with LoRA": lambda: [work.time_peftrun(adapter, SETTINGS) for work in works],
        "transformers": lambda: peer(turns.KEEP_FREED_MEMORY, "transformers_decoder.py"),
    }


def print_row(prompts: int, rates: dict[str, list[float]]) -> None:
    llama_cpp = max(rates["llama.cpp"], rates["llama.cpp, flash attention"], key=statistics.median)
    columns = [rates["peftrun"], rates["peftrun with LoRA"], rates["transformers"], llama_cpp]
    cells = [f"{statistics.median(side):.1f} ({min(side):.0f}-{max(side):.0f})" for side in columns]
    ratios = [f"{statistics.median(rates['peftrun']) / statistics.median(peer):.2f}x" for peer in columns[2:]]
    print(f"| {prompts} | {' | '.join(cells + ratios)} |")


def main() -> None:
    llamas = [name for name, shape in workbench.SHAPES.items() if shape.model_type == "llama"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, nargs="+", default=[1, 32], help="how many are decoded together")
    parser.add_argument("--length", type=int, default=32, help="of a prompt")
    parser.add_argument("--tokens", type=int, default=48, help="timed for each prompt")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--shape", choices=llamas, default="smollm2-135m")
    options = parser.parse_args()
    if min(*options.prompts, options.length, options.tokens, options.rounds) < 1:
        parser.error("give numbers of at least 1")
    shape = workbench.SHAPES[options.shape]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        model = workbench.write_model(scratch / "model", shape)
        workbench.write_tokenizer(model, shape.vocabulary)
        works = [
            Decoding.of_random_prompts(scratch, count, options.length, shape.vocabulary, options.tokens)
            for count in options.prompts
        ]
        sides = sides_of(model, train_adapter(scratch, model, shape.vocabulary), works)
        rounds = [{name: side() for name, side in sides.items()} for _ in range(options.rounds)]
    print(f"{workbench.describe_processor()}. Tokens/s, as the median and the range of the turns.\n")
    print("| Prompts | peftrun | With LoRA | transformers | llama.cpp | Over transformers | Over llama.cpp |")
    print("|---" * 7 + "|")
    for index, work in enumerate(works):
        print_row(work.count, {name: [rates[name][index] for rates in rounds] for name in sides})


if __name__ == "__main__":
    main()
