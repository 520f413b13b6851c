"""Gives a repaired wheel its platform tag and the licences of what it bundles, and prints the new file's path.

auditwheel tags by the newest libstdc++ that the programs need, though the wheel brings its own. Only what it needs
of a host, glibc and zlib, decides the tag here.
"""

import argparse
import importlib.resources
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from auditwheel.elfutils import elf_file_filter, elf_find_versioned_symbols

PLATFORM = "manylinux_2_28"
BUNDLED_RUNTIME = {"GLIBCXX", "CXXABI", "GCC"}
HEADER_ONLY = {"cli11", "nlohmann_json"}


def check_symbol_versions(folder: Path) -> None:
    """By auditwheel's own policy for the platform."""
    policies = json.loads(importlib.resources.read_text("auditwheel.policy", "manylinux-policy.json"))
    [allowed] = [policy["symbol_versions"]["x86_64"] for policy in policies if policy["name"] == PLATFORM]
    for path, elf in elf_file_filter(path for path in folder.rglob("*") if path.is_file()):
        for _, version in elf_find_versioned_symbols(elf):
            library, _, number = version.partition("_")
            if library in allowed.keys() - BUNDLED_RUNTIME and number not in allowed[library]:
                sys.exit(f"{path.name} needs {version}, which {PLATFORM} lacks; pin an older build of it")


def library_name(file: str) -> str:
    """libssl, for lib/libssl.so.3 and for auditwheel's libssl-1a2b3c4d.so.3."""
    return re.sub(r"(-[0-9a-f]{8})?\.so(\.[\d.]+)?$", "", Path(file).name)


def add_licences(folder: Path, llama_cpp: Path) -> None:
    """From the conda packages that this Python's environment was made of, and from the one that ggml came in."""
    bundled = {library_name(path.name) for path in folder.rglob("*.so*")}
    [metadata] = folder.glob("*.dist-info")
    records = [*Path(sys.prefix).glob("conda-meta/*.json"), *llama_cpp.glob("conda-meta/llama.cpp-*.json")]
    for record in records:
        package = json.loads(record.read_text())
        libraries = {library_name(file) for file in package["files"] if re.fullmatch(r"lib/[^/]+\.so\..+", file)}
        if package["name"] not in HEADER_ONLY and not libraries & bundled:
            continue
        target = metadata / "licenses" / package["name"]
        target.mkdir(parents=True)
        (target / "ORIGIN").write_text(
            f"{package['name']} {package['version']} from conda-forge: {package['license']}\n"
        )
        unpacked = Path(package["extracted_package_dir"], "info")
        if not unpacked.is_dir():
            sys.exit(
                f"{unpacked} is gone from conda's cache; remove {record.parents[1]}, so that it is installed again"
            )
        if (unpacked / "licenses").is_dir():
            shutil.copytree(unpacked / "licenses", target, dirs_exist_ok=True)


def wheel_tool(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "wheel", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("destination", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the environment that gave ggml")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        wheel_tool("unpack", options.wheel, "--dest", scratch)
        [folder] = Path(scratch).iterdir()
        check_symbol_versions(folder)
        add_licences(folder, options.llama_cpp)
        wheel_tool("pack", folder, "--dest-dir", scratch)
        wheel_tool("tags", "--remove", f"--platform-tag={PLATFORM}_x86_64", *Path(scratch).glob("*.whl"))
        [finished] = Path(scratch).glob("*.whl")
        print(shutil.move(finished, options.destination))


if __name__ == "__main__":
    main()
