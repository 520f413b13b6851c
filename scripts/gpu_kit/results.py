"""A stage's checks and figures. Each goes to a file at once, so that a stage which is stopped keeps them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import workbench

Verdict = Literal["pass", "FAIL", "skipped"]


class Results:
    def __init__(self, file: Path) -> None:
        self.file = file

    def figures(self, table: str, row: Mapping[str, object]) -> None:
        with self.file.open("a") as stream:
            stream.write(json.dumps({"table": table, "row": row}) + "\n")

    def check(self, name: str, verdict: Verdict, detail: str = "") -> None:
        """The checks are the table without a title."""
        self.figures("", {"Check": name, "Result": verdict, "Detail": detail})

    def results(self) -> list[Any]:
        return workbench.read_jsonl(self.file) if self.file.exists() else []

    def count_failures(self) -> int:
        return sum(entry["row"].get("Result") == "FAIL" for entry in self.results())
