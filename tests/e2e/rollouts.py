"""GRPO jobs on tiny models, whose reward program records the answers, and TRL's trainer on those answers."""

import random
import sys

import python_stack as stack
import torch
from harness import Float32Job, edit_json, read_jsonl

# With random weights one stop token would hardly ever come.
STOP_TOKENS = list(range(240, 270))
GRPO = {
    "train.objective": "grpo",
    "train.batch_size": 3,
    "train.learning_rate": 3e-3,
    "train.warmup": 0,
    "grpo.generations": 4,
    "grpo.max_tokens": 12,
}
# Appends what it is asked to a file. Given a number of lines, it fails once the file has so many.
REWARD = """
import json, sys
for line in sys.stdin:
    with open(sys.argv[1], "a+") as log:
        log.seek(0)
        if sys.argv[2:] and len(log.readlines()) >= int(sys.argv[2]):
            sys.exit("the grader is down")
        log.write(line)
    row = json.loads(line)
    print(sum(token < 100 for token in row["completion_ids"]) * row["scale"], flush=True)
"""


def low_tokens(completion_ids, scale, **_):
    """REWARD, for TRL."""
    return [sum(token < 100 for token in ids) * own for ids, own in zip(completion_ids, scale, strict=True)]


def prompt_rows(count, shortest=2, longest=12):
    """Every answer to the second earns nothing."""
    draw = random.Random(0)
    return [
        {"prompt": "".join(draw.choices("abcdefgh", k=draw.randint(shortest, longest))), "scale": 0.1 * (i != 1)}
        for i in range(count)
    ]


def stop_often(model):
    edit_json(model / "generation_config.json", eos_token_id=STOP_TOKENS)
    return model


class GrpoJob(Float32Job):
    def __init__(self, folder, model, rows, settings=None):
        self.log = folder / "answers.jsonl"
        self.program = folder / "reward.py"
        super().__init__(folder, model, rows, {**GRPO, "grpo.rewards": [self.reward()], **(settings or {})})
        self.program.write_text(REWARD)

    def reward(self, *arguments):
        return {"name": "low_tokens", "command": [sys.executable, "-S", str(self.program), str(self.log), *arguments]}

    def take_answers(self):
        """Those since the last call, but for the last group, with which a run tries its final weights."""
        answers = read_jsonl(self.log)[: -GRPO["grpo.generations"]]
        self.log.unlink()
        return answers


def train_with_trl(model, adapter, rows, answers, folder, rewards=(low_tokens,), **settings):
    """One epoch, in which it is handed `answers` in place of its own. Returns a line for each step."""
    import datasets
    import trl

    queue = iter(answers)

    class Replaying(trl.GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_):
            return [next(queue)["completion_ids"] for _ in prompt_ids], None, None

    arguments = trl.GRPOConfig(
        output_dir=folder,
        per_device_train_batch_size=GRPO["train.batch_size"] * GRPO["grpo.generations"],
        num_generations=GRPO["grpo.generations"],
        max_completion_length=GRPO["grpo.max_tokens"],
        learning_rate=GRPO["train.learning_rate"],
        num_train_epochs=1,
        shuffle_dataset=False,
        lr_scheduler_type="cosine",
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    trainer = Replaying(
        stack.load_adapter(stack.load_base(model), adapter),
        list(rewards),
        args=arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=stack.byte_tokenizer(),
    )
    trainer.eos_token_ids = STOP_TOKENS
    trainer.train()
    assert next(queue, None) is None
    return [line for line in trainer.state.log_history if "loss" in line]


def answer_logits(model, answer):
    """[its tokens, vocabulary], from one pass with no cache."""
    prompt = stack.byte_tokenizer()(answer["prompt"]).input_ids
    with torch.no_grad():
        return stack.logits(model, {"input_ids": prompt + answer["completion_ids"]})[len(prompt) - 1 : -1]
