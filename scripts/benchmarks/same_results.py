"""Shows that a change moves no result: every metric and every byte of varied jobs, against an earlier build's.

The first run into FOLDER makes tiny models and records what the peftrun on PATH gives. Each later run compares with
that record, and exits 1 on any difference. The record holds only for the machine that made it.
"""

import argparse
import hashlib
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/e2e"))
import families
import harness
import preferences
import python_stack as stack

COMMON = {"train.batch_size": 4, "train.learning_rate": 3e-3, "data.eval": 3, "output.merged": True}
DORA = {"adapter.type": "dora", "adapter.dropout": 0.1}
DPO = {"train.objective": "dpo", "train.epochs": 2}
PLAN = ["--ranks", "2", "--memory", "24GiB", "--host-memory", "64GiB", "--json"]


@dataclass
class Case:
    model: str
    ranks: int
    settings: dict[str, Any] = field(default_factory=dict)
    resumes: bool = False


CASES = {
    "qlora": Case("llama", 1),
    "qdora, resumed": Case("llama", 3, {**DORA, "train.micro_batch_tokens": 30}, resumes=True),
    "ssf, int8, offload": Case(
        "qwen2", 2, {"adapter.type": "ssf", "model.quantization": "int8", "distributed.offload": "both"}
    ),
    "bfloat16, fp4": Case("qwen3", 2, {"model.dtype": "bfloat16", "model.quantization": "fp4"}),
    "float16, recomputed": Case("mistral", 1, {"model.dtype": "float16", "train.gradient_checkpointing": True}),
    "trained head": Case("gemma2", 2, {"adapter.modules_to_save": ["lm_head"], "tokenizer.add_tokens": ["<new>"]}),
    "dora on the embedding": Case("phi3", 2, {**DORA, "adapter.targets": ["embed_tokens", "lm_head", "qkv_proj"]}),
    "reference kernels": Case("gpt_neox", 1, {**DORA, "distributed.kernels": "reference"}),
    "learned positions": Case("gpt2", 2, {"model.quantization": "none", "train.loraplus_ratio": 4}),
    "two ropes": Case("gemma3_text", 1, {"train.gradient_checkpointing": True, "adapter.rslora": True}),
    "vision tower": Case("gemma3", 1, {"adapter.type": "ssf"}),
    "experts, dora": Case("mixtral", 2, {**DORA, "train.router_aux_loss": 0.01}),
    "experts, bfloat16": Case("qwen3_moe", 1, {"model.dtype": "bfloat16", "train.gradient_checkpointing": True}),
    "bitsandbytes checkpoint": Case("prequantized", 2, DORA),
    "dpo, resumed": Case("llama", 2, {**DPO, "train.micro_batch_tokens": 40}, resumes=True),
    "ipo on an adapter": Case("llama", 1, {**DPO, "dpo.loss": "ipo", "adapter.init_from": "adapter"}),
    "dpo over an adapter": Case("llama", 3, {**DPO, **DORA, "model.base_adapters": ["adapter"]}),
}


def make_inputs(folder: Path) -> None:
    for family in {case.model for case in CASES.values()} - {"prequantized"}:
        families.make_model(folder / family, family)
    stack.load_base(folder / "llama").save_pretrained(folder / "prequantized")
    stack.byte_tokenizer().save_pretrained(folder / "prequantized")
    stack.make_adapter(stack.load_base(folder / "llama"), folder / "adapter", use_dora=True)
    harness.write_jsonl(folder / "prompts.jsonl", [{"prompt": "abc" * length} for length in range(1, 7)])


def results_of(name: str, folder: Path) -> dict[str, Any]:
    case = CASES[name]
    rows = preferences.text_pairs(15) if "train.objective" in case.settings else stack.token_rows(19)
    job = harness.Job(folder / "jobs" / name, case.model, rows, {**COMMON, **case.settings})
    options = {"ranks": case.ranks, "cwd": folder}
    if case.resumes:
        job.call("train", flags=["--stop-after", "2"], code=75, **options)
    job.call("train", **options)
    generated = harness.peftrun(
        "generate", job.output, "--prompts", "prompts.jsonl", "--max-tokens", 9, "--temperature", 1, "--json", **options
    )
    plan = json.loads(job.call("plan", {"distributed.device": "cuda"}, PLAN, cwd=folder).stdout)
    return {
        "metrics": [{**line, "seconds": 0} for line in harness.read_jsonl(job.output / "metrics.jsonl")],
        "eval": job.evaluate(adapter=job.output, **options),
        "generate": json.loads(generated.stdout),
        "plan": plan,
        **{
            str(file.relative_to(job.output)): hashlib.sha256(file.read_bytes()).hexdigest()
            for pattern in ["**/*.safetensors", "**/*config.json", "**/checkpoint.json"]
            for file in job.output.glob(pattern)
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    record = folder / "record.json"
    os.environ["PEFTRUN_CACHE"] = str(folder / "jobs/cache")
    shutil.rmtree(folder / "jobs", ignore_errors=True)
    if not record.exists():
        make_inputs(folder)
    with ThreadPoolExecutor(2) as pool:
        results = dict(zip(CASES, pool.map(lambda name: results_of(name, folder), CASES), strict=True))
    if not record.exists():
        record.write_text(json.dumps(results, indent=1))
        print(f"recorded {len(results)} jobs in {record}")
        return 0
    (folder / "latest.json").write_text(json.dumps(results, indent=1))
    recorded = json.loads(record.read_text())
    for name, now in results.items():
        moved = [key for key in {**recorded[name], **now} if recorded[name].get(key) != now.get(key)]
        print(f"{name:<26}{'differs in ' + ', '.join(moved) if moved else f'identical in all {len(now)} results'}")
    return 0 if results == recorded else 1


if __name__ == "__main__":
    sys.exit(main())
