"""Records each test as a check when it ends. What it gave to record_property is the detail."""

import os
from pathlib import Path
from typing import Any

from gpu_kit.results import Results, Verdict


def pytest_runtest_logreport(report: Any) -> None:
    if report.passed and report.when != "call":
        return
    details = [f"{name} {value}" for name, value in report.user_properties]
    verdict: Verdict = "pass" if report.passed else "skipped" if report.skipped else "FAIL"
    if report.skipped:
        details.append(report.longrepr[2])
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        lines = (crash.message if crash else report.longreprtext).splitlines()
        details.append(next((line for line in lines if "] error: " in line), lines[0]))
    name = report.nodeid.split("::")[-1].removeprefix("test_").replace("_", " ")
    Results(Path(os.environ["GPU_KIT_RESULTS"])).check(name, verdict, "; ".join(details))
