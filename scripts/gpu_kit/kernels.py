"""doctor, then every kernel, op and quantizer against its reference."""

import json

from gpu_kit.stage import Stage, cause_in


def check_doctor(stage: Stage) -> None:
    ranks = stage.gpus or 2
    command = ["mpirun", "--oversubscribe", "-n", ranks, "peftrun", "doctor", "--device", stage.device, "--json"]
    result = stage.run(command)
    if not result.stdout.strip():
        stage.check("doctor", "FAIL", f"exit code {result.returncode}: {cause_in(result.stderr)}")
        return
    checks = json.loads(result.stdout)["checks"]
    passed = sum(check["ok"] for check in checks)
    is_ok = result.returncode == 0 and passed == len(checks)
    stage.check("doctor", "pass" if is_ok else "FAIL", f"{passed} of {len(checks)} checks passed; ranks: {ranks}")
    for check in checks:
        if not check["ok"] or check["name"].startswith(("attention ", "GEMM ", "training ")):
            stage.check(f"doctor: {check['name']}", "pass" if check["ok"] else "FAIL", check["detail"])


def run(stage: Stage) -> None:
    with stage.attempt("doctor"):
        check_doctor(stage)
    stage.check_command("kernels against float64", [f"test_kernels_{stage.device}"])
    stage.check_command("ops against their references", ["test_ops"])
    stage.check_tests("test_quantization.py::test_codes_equal_bitsandbytes")
