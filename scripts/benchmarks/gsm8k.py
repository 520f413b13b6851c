"""GSM8K's files as rows to train on."""

from pathlib import Path

import workbench


def read_answers(path: Path) -> list[dict[str, str]]:
    return [{"prompt": row["question"] + "\n", "completion": row["answer"]} for row in workbench.read_jsonl(path)]


def read_pairs(path: Path) -> list[dict[str, str]]:
    """Each question's first right and first wrong solution, where it has both."""
    pairs = []
    for row in workbench.read_jsonl(path):
        solutions = [value for value in row.values() if isinstance(value, dict)]
        by_verdict = {solution["is_correct"]: solution["solution"] for solution in reversed(solutions)}
        if len(by_verdict) == 2:
            pairs.append({"prompt": row["question"] + "\n", "chosen": by_verdict[True], "rejected": by_verdict[False]})
    return pairs
