"""Writes other tools' files, runs peftrun on them, and records what those tools' own trainers do."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import python_stack as stack
import transformers
import yaml
from harness import DEVICE, Run, peftrun, write_jsonl
from preferences import text_pairs
from safetensors.torch import load_file

# The line break after an answer is a target for TRL, and not by our own default.
TEMPLATE = (
    "{% for m in messages %}{{ '<' + m.role + '>\\n' + m.content + eos_token + '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<assistant>\\n' }}{% endif %}"
)
PAIRS = text_pairs(16)


def user(text):
    return {"role": "user", "content": text}


def answer(text):
    return {"role": "assistant", "content": text}


def write_job(folder, settings, name="job.yaml", **splits):
    """The config, beside the folder `rows` with a file for each split."""
    (folder / "rows").mkdir(exist_ok=True)
    for split, rows in splits.items():
        write_jsonl(folder / "rows" / f"{split}-00000-of-00001.jsonl", rows)
    (folder / name).write_text(yaml.safe_dump(json.loads(json.dumps(settings, default=str))))
    return folder / name


def train(config, output, *arguments, **options):
    arguments = [config, f"output.dir={output}", f"distributed.device={DEVICE}", *arguments]
    return Run(output, peftrun("train", *arguments, cwd=config.parent, **options))


def preview(config):
    return json.loads(peftrun("preview", config, "--json", "--rows", "9", cwd=config.parent).stdout)["rows"]


def marked(row):
    """The text, with its targets between bars."""
    tokenizer, text, inside = stack.byte_tokenizer(), "", False
    for token, label in zip(row["input_ids"], row["labels"], strict=True):
        text += "|" * (inside != (label != -100)) + tokenizer.decode(token)
        inside = label != -100
    return text + "|" * inside


def adapter_shapes(folder):
    return {key: tensor.shape for key, tensor in load_file(folder / "adapter_model.safetensors").items()}


@dataclass
class TrainerRecord:
    start: Path  # The adapter before the first step.
    rows: list = field(default_factory=list)
    steps: list = field(default_factory=list)

    def column(self, name):
        return [step[name] for step in self.steps]


def record_trainer(folder, monkeypatch):
    """The record fills when a transformers Trainer next trains."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    train_all, record = transformers.Trainer.train, TrainerRecord(folder / "start")

    def save_and_train(trainer, **options):
        trainer.model.save_pretrained(record.start)
        record.rows.extend(trainer.train_dataset)
        result = train_all(trainer, **options)
        record.steps.extend(line for line in trainer.state.log_history if "loss" in line)
        return result

    monkeypatch.setattr(transformers.Trainer, "train", save_and_train)
    return record
