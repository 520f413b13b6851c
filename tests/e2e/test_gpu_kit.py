"""The GPU kit's stages, on the CPU with tiny shapes and with this build's programs."""

import json
import os
import sys
from pathlib import Path

import pytest
from harness import HANG_SECONDS, ROOT, finish, start

PATHS = [str(ROOT / "scripts"), str(ROOT / "scripts/benchmarks")]


def run_kit(output, *stages, programs=None, prelude=""):
    """`programs` are shell scripts by name, which hide the build's."""
    folder = output.with_name("bin")
    folder.mkdir(exist_ok=True)
    for name, script in (programs or {}).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    code = f"import sys, gpu_kit.__main__ as kit\n{prelude}\nsys.exit(kit.main())"
    env = {"PYTHONPATH": ":".join(PATHS), "PATH": f"{folder}:{os.environ['PATH']}"}
    result = finish(start([sys.executable, "-c", code, *stages, "--output", output, "--device", "cpu"], env))
    assert (output / "report.json").exists(), result.stderr
    return result, json.loads((output / "report.json").read_text())["stages"]


def results(stage):
    return {check["Check"]: check["Result"] for check in stage["checks"]}


@pytest.mark.parametrize(("name", "least_checks"), [("kernels", 12), ("curves", 10)])
def test_the_stages_that_check_results_pass(tmp_path, name, least_checks):
    result, stages = run_kit(tmp_path / "output", name)
    assert set(results(stages[name]).values()) == {"pass"}, stages
    assert len(stages[name]["checks"]) >= least_checks and result.returncode == 0
    assert "No figure is a GPU's" in (tmp_path / "output/report.md").read_text()


def test_the_memory_stage_judges_what_it_measured(tmp_path):
    memory = run_kit(tmp_path / "output", "memory")[1]["memory"]
    [rows] = memory["tables"].values()
    assert len(rows) == 6 and all(row["Measured MiB"] > 50 for row in rows)
    for row in rows:
        ratio = row["Measured MiB"] / row["Planned MiB"]
        assert abs(ratio - 1.1) < 0.02 or results(memory)[row["Examples"]] == ("pass" if ratio < 1.1 else "FAIL")


def test_the_speed_stage_gives_both_trainers_the_same_work(tmp_path):
    speed = run_kit(tmp_path / "output", "speed")[1]["speed"]
    assert speed["result"] == "pass", speed
    rates, decoding, *profiles = speed["tables"].values()
    *ours, _, nf4, our_experts, unfused_experts, their_experts = (float(row["First loss"]) for row in rates)
    assert ours == pytest.approx([nf4] * 6, abs=2e-4)  # Three adapters, each with both kinds of kernel.
    assert our_experts == pytest.approx(unfused_experts, abs=2e-4)
    assert [row["Prompts"] for row in decoding] == [1, 16]
    assert our_experts == pytest.approx(their_experts, abs=1e-2)
    assert [len(rows) for rows in profiles] == [20, 20]


def test_a_failure_stops_nothing_else_and_later_stages_join_the_report(tmp_path):
    programs = {
        "mpirun": "echo '[12:00:00] error: no such | device' >&2; exit 2",
        "test_kernels_cpu": "echo 'skipped: there is no GPU'; exit 77",
        "test_ops": "echo all good",
        "probe_quant": "exit 1",
    }
    result, stages = run_kit(tmp_path / "output", "kernels", programs=programs)
    assert result.returncode == 1
    assert [name for name, verdict in results(stages["kernels"]).items() if verdict == "pass"] == [
        "ops against their references"
    ]
    assert len(stages["kernels"]["checks"]) == 6

    result, stages = run_kit(tmp_path / "output", "sanitizer")
    assert list(stages) == ["kernels", "sanitizer"] and result.returncode == 0
    report = (tmp_path / "output/report.md").read_text()
    assert "no such &#124; device" in report and "| sanitizer | skipped |" in report


def test_the_sanitizer_passes_only_if_the_program_and_the_tool_both_say_so(tmp_path, monkeypatch):
    (tmp_path / "compute-sanitizer").write_text("""#!/bin/sh
case "$2 $7" in
  "memcheck test_ops") echo "All tests passed (9 assertions)"; echo "========= Error: couldn't find exit code." ;;
  memcheck*) echo "no canaries: 45 of 45 checks passed"; echo "========= ERROR SUMMARY: 0 errors" ;;
  racecheck*) echo "no canaries: 45 of 45 checks passed"; echo "========= RACECHECK SUMMARY: 1 hazard"; exit 1 ;;
  synccheck*) echo "skipped: there is no GPU"; echo "========= ERROR SUMMARY: 0 errors" ;;
esac
""")
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for path in PATHS:
        monkeypatch.syspath_prepend(path)
    from gpu_kit import sanitizer
    from gpu_kit.stage import Stage

    stage = Stage("cuda", 1, tmp_path, tmp_path / "results.jsonl")
    sanitizer.run(stage)
    checks = {entry["row"]["Check"]: entry["row"] for entry in stage.results()}
    assert [name for name, check in checks.items() if check["Result"] != "FAIL"] == ["memcheck: test_kernels_cuda"]
    assert len(checks) == 4 and "1 hazard" in checks["racecheck: test_kernels_cuda"]["Detail"]


def test_a_stage_that_hangs_is_ended_with_its_processes_and_the_next_runs(tmp_path):
    programs = {"mpirun": f'echo $$ >"{tmp_path}/pid"; echo stuck here; exec sleep {HANG_SECONDS}'}
    # Time is up for the first stage once its log shows the hang.
    prelude = f"""
import multiprocessing.process as mp, pathlib, time
join = mp.BaseProcess.join
def join_until_hung(process, seconds=None):
    mp.BaseProcess.join = join
    log = pathlib.Path("{tmp_path}/output/kernels.log")
    while process.is_alive() and not (log.exists() and "stuck here" in log.read_text()):
        time.sleep(0.1)
mp.BaseProcess.join = join_until_hung
"""
    result, stages = run_kit(tmp_path / "output", "kernels", "sanitizer", programs=programs, prelude=prelude)
    assert (result.returncode, stages["kernels"]["result"], stages["sanitizer"]["result"]) == (1, "FAIL", "skipped")
    assert "stopped after" in stages["kernels"]["checks"][-1]["Detail"]
    status = Path("/proc", (tmp_path / "pid").read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text()
