"""The wheel in a new virtual environment, with nothing else of the project. scripts/test-wheel runs this."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]


class Installation:
    def __init__(self, folder):
        self.folder = folder
        self.venv = folder / "new venv"
        subprocess.run([sys.executable, "-m", "venv", self.venv], check=True)
        subprocess.run([self.venv / "bin/pip", "install", "--quiet", os.environ["PEFTRUN_TEST_WHEEL"]], check=True)
        [self.site] = self.venv.glob("lib/python3*[0-9][0-9]/site-packages")
        for python in self.venv.glob("bin/python*"):
            python.unlink()
        # Of the host's programs, only what the launcher and mpirun call.
        (folder / "bin").mkdir()
        for name in ["readlink", "sleep"]:
            (folder / "bin" / name).symlink_to(shutil.which(name))
        kept = {name: value for name, value in os.environ.items() if re.match(r"HF_ENDPOINT|\w+_proxy$", name, re.I)}
        self.env = kept | {"PATH": f"{self.venv}/bin:{folder}/bin", "HOME": str(folder)}

    def run(self, *command, code=0, **env):
        result = subprocess.run(command, env=self.env | env, cwd=self.folder, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    yield Installation(folder)
    shutil.rmtree(folder)


def test_doctor_passes_in_the_cuda_build(installed):
    report = json.loads(installed.run(*MPIRUN, "peftrun", "doctor", "--device", "cpu", "--json").stdout)
    assert report["ok"] and report["built_with_cuda"] and report["ranks"] == 2


def test_the_example_downloads_trains_reads_parquet_and_merges(installed):
    examples = installed.venv / "share/peftrun/configs"
    assert str(examples) in installed.run("peftrun", "--help").stdout
    shutil.copytree(examples, installed.folder / "configs")
    rows = [json.loads(line) for line in (examples / "data/home_commands.jsonl").read_text().splitlines()]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows[:8]), installed.folder / "rows.parquet")
    job = ["configs/quickstart.yaml", "data.eval=rows.parquet", "distributed.device=cpu"]
    assert "downloading" in installed.run("peftrun", "train", "--ranks", "2", *job).stderr
    lines = (installed.folder / "outputs/quickstart/metrics.jsonl").read_text().splitlines()
    before, after = (json.loads(line)["eval_loss"] for line in lines if "eval_loss" in line)
    assert after < 0.1 * before
    installed.run("peftrun", "merge", "outputs/quickstart", "--output", "merged")
    assert list(installed.folder.glob("merged/*.safetensors"))
    installed.run("peftrun", "export", "outputs/quickstart", "--output", "quickstart.gguf")
    assert (installed.folder / "quickstart.gguf").read_bytes().startswith(b"GGUF")
    assert json.loads(installed.run("peftrun", "inspect-adapter", "outputs/quickstart", "--json").stdout)["peft"][
        "loads"
    ]


def test_only_glibc_and_zlib_come_from_outside_the_environment(installed):
    trace = installed.run("peftrun", "--version", LD_DEBUG="libs").stderr
    program = trace[trace.rindex("find library=libtorch.so") :]
    loaded = {Path(path) for path in re.findall(r"calling init: (.*)", program)}
    assert {"libstdc++.so.6", "libtorch_cuda.so", "libmpi.so.40"} <= {path.name for path in loaded}
    assert sum(bool(re.match(r"lib[gi]?omp", path.name)) for path in loaded) == 1
    outside = {path.name.split(".")[0] for path in loaded if not path.is_relative_to(installed.venv)}
    assert outside <= {
        "ld-linux-x86-64",
        *(f"lib{name}" for name in ["c", "m", "dl", "pthread", "rt", "util", "resolv", "z"]),
    }
    for file in [*installed.site.glob("peftrun/bin/*"), *installed.site.glob("peftrun*/**/*.so*")]:
        dynamic = subprocess.run(["readelf", "-d", file], capture_output=True, text=True, check=True).stdout
        for paths in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic):
            assert all(path.startswith("$ORIGIN") for path in filter(None, paths.split(":"))), file


def test_every_kernel_file_has_code_for_each_architecture(installed):
    """A fat binary is a header and entries, each of which has its kind, its sizes and its architecture."""
    program = (installed.site / "peftrun/bin/peftrun").read_bytes()
    found = []
    for magic in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), program):
        [size] = struct.unpack_from("<Q", program, magic.end())
        entries, at = set(), magic.start() + 16
        while at < magic.start() + 16 + size:
            kind, header_size, payload_size, architecture = struct.unpack_from("<H2xIQ12xI", program, at)
            entries.add(f"{'ptx' if kind == 1 else 'sm'}_{architecture}")
            at += header_size + payload_size
        found.append(entries)
    kernel_files = list((Path(__file__).parents[2] / "kernels/cuda").glob("*.cu"))
    assert found == [{"sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "ptx_120"}] * len(kernel_files)


def test_another_torch_gives_one_line(installed):
    version = (installed.site / "torch/version.py").read_text()
    other = installed.folder / "other/torch/version.py"
    other.parent.mkdir(parents=True)
    other.write_text(re.sub(r"(__version__ = '2\.)\d+", r"\g<1>99", version))
    result = installed.run("peftrun", "--version", code=2, PYTHONPATH=str(other.parents[1]))
    [line] = result.stderr.splitlines()
    assert "has 2.99" in line and "pip install" in line
