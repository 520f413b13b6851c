"""report.md, and report.json with the same content, from which a later run in the same folder goes on."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Row = Mapping[str, object]


def table(rows: Sequence[Row]) -> str:
    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(' '.join(str(cell).split()).replace('|', r'&#124;') for cell in cells)} |\n"

    return line(list(rows[0])) + "|---" * len(rows[0]) + "|\n" + "".join(line(list(row.values())) for row in rows)


def verdict_of(checks: Sequence[Row]) -> str:
    results = {check["Result"] for check in checks}
    return "FAIL" if "FAIL" in results or not results else "pass" if "pass" in results else "skipped"


class Report:
    def __init__(self, folder: Path, machine: Mapping[str, str]) -> None:
        self.folder = folder
        self.machine = machine
        self.stages: dict[str, Any] = {}
        if (folder / "report.json").exists():
            earlier = json.loads((folder / "report.json").read_text())
            if earlier["machine"] != machine:
                raise ValueError(f"{folder} holds a report of another machine or build; give another --output")
            self.stages = earlier["stages"]

    def add(self, stage: str, summary: str, seconds: float, entries: Sequence[Any]) -> str:
        """Writes the files anew, and returns the stage's verdict."""
        tables: dict[str, list[Row]] = {}
        for entry in entries:
            tables.setdefault(entry["table"], []).append(entry["row"])
        checks = tables.pop("", [])
        verdict = verdict_of(checks)
        self.stages[stage] = {
            "summary": summary,
            "result": verdict,
            "seconds": round(seconds),
            "checks": checks,
            "tables": tables,
        }
        record = json.dumps({"machine": self.machine, "stages": self.stages}, indent=1)
        for name, text in [("report.json", record), ("report.md", self.markdown())]:
            staged = self.folder / f".{name}"  # A full disk must not take the earlier stages' results.
            staged.write_text(text, encoding="utf-8")
            staged.replace(self.folder / name)
        return verdict

    def markdown(self) -> str:
        overview = [
            {"Stage": name, "Result": stage["result"], "Seconds": stage["seconds"], "Log": f"{name}.log"}
            for name, stage in self.stages.items()
        ]
        parts = ["# peftrun's GPU kit\n", "".join(f"- {key}: {value}\n" for key, value in self.machine.items())]
        parts.append(table(overview))
        for name, stage in self.stages.items():
            parts += [f"## {name}\n", f"{stage['summary']}\n", table(stage["checks"]) if stage["checks"] else ""]
            for title, rows in stage["tables"].items():
                parts += [f"### {title}\n", table(rows)]
        return "\n".join(parts)
