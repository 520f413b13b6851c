"""`cmake --install`, and the conda recipe's agreement with the toolchain."""

import re
import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import yaml
from harness import DEVICE, ROOT, finish, launcher, needs_the_program_file, start


@needs_the_program_file
def test_an_installation_runs_its_examples_and_reads_parquet_from_any_folder(tiny_model, tmp_path):
    build = Path(shutil.which("peftrun")).parents[1]
    cmake = re.search(r"^CMAKE_COMMAND:INTERNAL=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    prefix = tmp_path / "it's #1"

    def run(*command):
        result = finish(start(command, cwd=tmp_path))
        assert result.returncode == 0, result.stderr
        return result

    run(cmake, "--install", build, "--prefix", prefix.name)
    program = tmp_path / "link"
    program.symlink_to(prefix / "bin" / "peftrun")
    examples = prefix / "share" / "peftrun" / "configs"
    assert str(examples) in run(program, "--help").stdout
    assert (prefix / "share" / "doc" / "peftrun" / "docs" / "output.md").exists()
    for name in ["quickstart", "dpo_continue", "dpo_new_adapter"]:
        data = Path(yaml.safe_load((examples / f"{name}.yaml").read_text())["data"]["train"])
        assert data.is_file() and data.is_relative_to(prefix)

    pyarrow.parquet.write_table(pyarrow.table({"text": ["some words"]}), tmp_path / "rows.parquet")
    settings = [
        f"model.path={tiny_model}",
        "data.eval=rows.parquet",
        "train.max_steps=2",
        f"distributed.device={DEVICE}",
    ]
    launcher(2)  # Skips on a machine with one GPU.
    run("env", "PATH=", program, "train", examples / "quickstart.yaml", "--ranks", 2, *settings)
    assert (tmp_path / "outputs" / "quickstart" / "adapter_model.safetensors").exists()
    [ggml] = re.findall(r"libggml-base\S* => (.*) \(", run("ldd", program.resolve()).stdout)
    assert Path(ggml).resolve().is_relative_to(prefix)


@needs_the_program_file
def test_libstdcxx_is_loaded_before_libtorch_whose_copy_of_it_may_be_partial():
    loaded = re.findall(r"\t(lib(?:stdc|torch))", finish(start(["ldd", shutil.which("peftrun")])).stdout)
    assert loaded[:2] == ["libstdc", "libtorch"]


def test_the_recipe_has_the_projects_version_and_the_toolchains_packages():
    recipe = yaml.safe_load((ROOT / "scripts" / "conda" / "recipe.yaml").read_text())
    assert f"project(peftrun VERSION {recipe['package']['version']} " in (ROOT / "CMakeLists.txt").read_text()
    for flavour, branch in [("cpu", "else"), ("cuda", "then")]:
        entries = recipe["requirements"]["build"] + recipe["requirements"]["host"]
        specs = [spec for entry in entries for spec in (entry.get(branch, []) if isinstance(entry, dict) else [entry])]
        packaged = {spec.replace(" >", ">").replace(".*", "").replace(" ", "=") for spec in specs}
        tested = yaml.safe_load((ROOT / "scripts" / "env" / f"{flavour}.yaml").read_text())["dependencies"]
        assert {spec.split("=")[0] for spec in set(tested) - packaged} == {"catch2", "ccache"}
