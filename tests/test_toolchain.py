"""The scripts choose the CUDA that the host's driver can run."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def choose(folder, driver, **variables):
    """Runs the scripts' choice of environment, on a host whose nvidia-smi reports this driver for two GPUs."""
    nvidia_smi = folder / "nvidia-smi"
    nvidia_smi.write_text(
        f"#!/bin/sh\necho {driver}; echo {driver}\n" if driver else "#!/bin/sh\necho failed; exit 9\n"
    )
    nvidia_smi.chmod(0o755)
    env = {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": str(folder), "PEFTRUN_BUILD": "cuda", **variables}
    command = ["bash", "-c", "set -euo pipefail; source scripts/toolchain.sh; build_environment"]
    return subprocess.run(command, cwd=ROOT, env=env, text=True, capture_output=True, check=False)


@pytest.mark.skipif(Path("/proc/driver/nvidia/version").exists(), reason="the host's own driver would be read")
@pytest.mark.parametrize(
    ("driver", "variables", "environment"),
    [
        ("580.65.06", {}, "cuda"),
        ("575.57.08", {}, "cuda12"),
        ("566.03", {}, "cuda12"),
        (None, {}, "cuda"),
        (None, {"PEFTRUN_CUDA_VERSION": "12"}, "cuda12"),
        ("550.54.15", {"PEFTRUN_CUDA_VERSION": "13"}, "cuda"),
        ("550.54.15", {"PEFTRUN_BUILD": "cpu"}, "cpu"),
    ],
)
def test_the_environment_follows_the_driver_unless_one_is_named(tmp_path, driver, variables, environment):
    assert choose(tmp_path, driver, **variables).stdout == environment + "\n"


def test_an_unknown_cuda_is_refused(tmp_path):
    result = choose(tmp_path, None, PEFTRUN_CUDA_VERSION="11")
    assert result.returncode == 2
    assert "PEFTRUN_CUDA_VERSION is '11'" in result.stderr


def test_the_two_cuda_environments_differ_only_in_cuda():
    new, old = ((ROOT / f"scripts/env/{name}.yaml").read_text().partition("\n")[2] for name in ("cuda", "cuda12"))
    assert new.replace("cuda130", "cuda129").replace("cuda-version=13.0", "cuda-version=12.9") == old
