"""Rows and settings on which a tiny model trains by each objective."""

import python_stack as stack
from harness import ROOT
from preferences import text_pairs

OBJECTIVES = [file.stem for file in sorted((ROOT / "lib/objective/objectives").glob("*.cpp"))]
# These differ among a random model's answers.
REWARDS = [{"regex": "^[!-~]", "name": "start"}, {"regex": "[a-z]", "name": "letter", "weight": 0.3}]


def rows_for(objective, count, seed=0):
    return stack.token_rows(count, seed=seed) if objective == "sft" else text_pairs(count)


def settings_for(objective, teacher):
    """`teacher` is a model with the same tokenizer."""
    own = {
        "distill": {
            "distill.teacher": teacher,
            "distill.beta": 0.3,
            "distill.on_policy": 0.5,
            "distill.max_tokens": 4,
            "data.columns": {"completion": "chosen"},
        },
        "grpo": {
            "grpo.rewards": REWARDS,
            "grpo.generations": 3,
            "grpo.max_tokens": 4,
            "grpo.beta": 0.5,
            "grpo.temperature": 0.8,
            "grpo.top_k": 100,
            # At the start, a group of equal rewards has only the KL term's rounding for a gradient. With the usual
            # epsilon, Adam makes a whole step of that for the embeddings that no other group uses.
            "train.adam_epsilon": 1e-4,
        },
    }
    return {"train.objective": objective, **own.get(objective, {})}
