"""Runs clang-tidy on every file of some builds, and skips those that passed before with the same content.

Most of its time goes to libraries, which it parses and walks again for each file. So those are precompiled, and a
folder's files are checked as one. Each is also compiled alone, which shows that it includes what it uses.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE = re.compile(r'^\s*#\s*(?:include|define HWY_TARGET_INCLUDE)\s+["<]([^">]+)[">]', re.MULTILINE)
# Libraries whose headers mean the same wherever they stand in a file.
PLAIN_HEADER = re.compile(r"^#include (<(?:\w+|(?:ATen|catch2|fmt|nlohmann)/[\w/.]+)>)", re.MULTILINE)
# Each takes a second or more to parse, the first ones longest. One is precompiled only for files that include a
# header of its pattern.
HEAVY_HEADERS = {
    "<ATen/TensorOperators.h>": re.compile(r"<ATen/TensorOperators.h"),  # It declares every operator.
    "<ATen/Context.h>": re.compile(r"<ATen/(Context.h|ops/|TensorOperators.h)"),
    "<ATen/core/Tensor.h>": re.compile(r"<ATen/(core/Tensor.h|Context.h|ops/|TensorOperators.h)"),
    "<nlohmann/json.hpp>": re.compile(r"<nlohmann/json.hpp"),
    "<chrono>": re.compile(r"<chrono>"),
}
# Where CMake compiles a folder as one file, so that its private names differ.
UNITY_FOLDERS = [ROOT / name for name in ["apps", "lib", "tests/ranks", "tests/unit"]]
# What these find depends on where a file ends.
PER_FILE_CHECKS = [
    "bugprone-exception-escape",
    "misc-unused-alias-decls",
    "misc-unused-using-decls",
    "readability-duplicate-include",
]
# glibc then takes huge pages where it may, which spares clang most of its page faults.
ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **os.environ}


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: tuple[str, ...]


def clang_flags(command: str) -> list[str]:
    """Those of GCC's flags that decide what the code means, and the paths to GCC's standard library."""
    compiler, *words = shlex.split(command)
    prefix = Path(compiler).parents[1]
    target = "x86_64-conda-linux-gnu"
    flags = [
        "-xc++",
        f"--target={target}",
        f"--gcc-toolchain={prefix}",
        f"--sysroot={prefix / target}/sysroot",
    ]
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word == "-isystem":
            flags += [word, following]
        elif word.startswith(("-I", "-D", "-std=", "-fopenmp", "-fsanitize=")):
            flags.append(word)
    return flags


def find_units(builds: list[Path]) -> list[Unit]:
    """Each of the project's files once, with its flags in the first build that has the host compiler compile it."""
    units: dict[Path, Unit] = {}
    for build in builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            source = Path(entry["file"]).resolve()
            is_ours = source.is_relative_to(ROOT) and not source.is_relative_to(build.resolve())
            if is_ours and not entry["command"].split()[0].endswith("nvcc"):
                units.setdefault(source, Unit(source, tuple(clang_flags(entry["command"]))))
    return list(units.values())


@functools.cache
def included_files(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    places = (folder / name for name in INCLUDE.findall(file.read_text()) for folder in [file.parent, *folders])
    return [header for header in map(Path.resolve, filter(Path.is_file, places)) if header.is_relative_to(ROOT)]


@functools.cache
def project_files(unit: Unit) -> set[Path]:
    """The source and the project's headers that it reaches. The flags name the toolchain, which covers the rest."""
    folders = tuple(Path(flag[2:]) for flag in unit.flags if flag.startswith("-I"))
    found = {unit.source}
    waiting = [unit.source]
    while waiting:
        headers = set(included_files(waiting.pop(), folders)) - found
        found |= headers
        waiting += headers
    return found


def content_key(unit: Unit, clang_tidy: Path) -> str:
    """The same in any checkout."""
    digest = hashlib.sha256(f"{clang_tidy} {unit.source} {list(unit.flags)}".replace(str(ROOT), "").encode())
    settings = [folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(ROOT)]
    for file in [*sorted(project_files(unit)), *filter(Path.exists, settings)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


@functools.cache
def library_headers(unit: Unit) -> set[str]:
    return {name for file in project_files(unit) for name in PLAIN_HEADER.findall(file.read_text())}


def heavy_headers(units: list[Unit]) -> frozenset[str]:
    names = {name for unit in units for name in library_headers(unit)}
    return frozenset(heavy for heavy, pattern in HEAVY_HEADERS.items() if any(map(pattern.match, names)))


def plan_headers(units: list[Unit]) -> set[frozenset[str]]:
    """The sets of heavy headers that are worth precompiling for units with the same flags."""
    uses = Counter(heavy_headers([unit]) for unit in units)
    planned = {heavy for heavy in uses if uses[heavy] >= 5}
    rest = [heavy for heavy in uses.elements() if not any(known <= heavy for known in planned)]
    return planned | {frozenset.intersection(*rest)} if len(rest) >= 4 else planned


def common_light_headers(units: list[Unit]) -> list[str]:
    uses = Counter(name for unit in units for name in library_headers(unit))
    light = (name for name in uses if not any(pattern.match(name) for pattern in HEAVY_HEADERS.values()))
    return [name for name in light if 5 * uses[name] >= len(units)]


class Checker:
    """For units with the same flags."""

    def __init__(self, units: list[Unit], clang: Path, clang_tidy: Path, scratch: Path, pool: ThreadPoolExecutor):
        self.flags, self.clang, self.clang_tidy, self.scratch = units[0].flags, clang, clang_tidy, scratch
        light = common_light_headers(units)
        self.headers = {heavy: pool.submit(self.precompile, sorted([*heavy, *light])) for heavy in plan_headers(units)}

    def write(self, text: str, suffix: str) -> str:
        with tempfile.NamedTemporaryFile("w", suffix=suffix, dir=self.scratch, delete=False) as file:
            file.write(text)
        return file.name

    def precompile(self, names: list[str]) -> str:
        header = self.write("".join(f"#include {name}\n" for name in names), ".hpp")
        flags = [*self.flags, "-xc++-header", "-fpch-instantiate-templates", "-w"]
        subprocess.run([self.clang, *flags, header, "-o", f"{header}.pch"], env=ENVIRONMENT, check=True)
        return f"{header}.pch"

    def findings(self, source: Path, units: list[Unit], *options: str) -> str:
        """Empty if `source`, which holds the units, is clean."""
        needed = heavy_headers(units)
        fitting = [heavy for heavy in self.headers if heavy <= needed]
        best = max(fitting, key=lambda heavy: [name in heavy for name in HEAVY_HEADERS], default=None)
        header = [] if best is None else ["-include-pch", self.headers[best].result()]
        command = [str(self.clang_tidy), "--quiet", *options, str(source), "--", *self.flags, *header]
        result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
        return "" if result.returncode == 0 else f"{result.stdout}{result.stderr}{source}: not clean"

    def are_clean_together(self, units: list[Unit]) -> bool:
        """Their text is joined, not included, since some checks see only the main file.

        That file seems to lie among them, so that it gets their settings and their neighbours' headers.
        """
        joined = self.write("".join(unit.source.read_text() for unit in units), ".cpp")
        source = units[0].source.with_name("whole_folder.cpp")
        entry = {"type": "file", "name": str(source), "external-contents": joined}
        overlay = self.write(json.dumps({"version": 0, "use-external-names": False, "roots": [entry]}), ".yaml")
        settings = {
            "InheritParentConfig": True,
            "Checks": ",".join(f"-{name}" for name in PER_FILE_CHECKS),
            # It would look for its options where the file really lies, find none, and check nothing.
            "CheckOptions": {"readability-identifier-naming.GetConfigPerFile": False},
        }
        return not self.findings(source, units, f"--vfsoverlay={overlay}", f"--config={json.dumps(settings)}")

    def check(self, units: list[Unit], cache: Path) -> int:
        """Returns how many fail. If they do together, each gets all checks alone, which also gives the true lines."""
        stamps = [cache / content_key(unit, self.clang_tidy) for unit in units]
        is_clean = len(units) > 1 and self.are_clean_together(units)
        options = ["--checks=" + ",".join(["-*", "clang-diagnostic-*", *PER_FILE_CHECKS])] if is_clean else []
        failures = 0
        for unit, stamp in zip(units, stamps, strict=True):
            if findings := self.findings(unit.source, [unit], *options):
                print(findings, flush=True)
                failures += 1
            else:
                stamp.touch()
        if len(units) > 1 and not is_clean and not failures:
            print(f"{units[0].source.parent}: its files are clean only one by one, which takes longer", flush=True)
        return failures


def batches(units: list[Unit]) -> list[list[Unit]]:
    by_place: dict[Path, list[Unit]] = defaultdict(list)
    for unit in units:
        joins = any(map(unit.source.is_relative_to, UNITY_FOLDERS))
        by_place[unit.source.parent if joins else unit.source].append(unit)
    return list(by_place.values())


def count_failures(units: list[Unit], clang: Path, clang_tidy: Path, cache: Path) -> int:
    groups: dict[tuple[str, ...], list[Unit]] = defaultdict(list)
    for unit in units:
        if not (cache / content_key(unit, clang_tidy)).exists():
            groups[unit.flags].append(unit)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        checkers = {flags: Checker(group, clang, clang_tidy, Path(scratch), pool) for flags, group in groups.items()}
        # The largest come first, so that no core is left alone with one at the end.
        work = sorted((batch for group in groups.values() for batch in batches(group)), key=len, reverse=True)
        return sum(pool.map(lambda batch: checkers[batch[0].flags].check(batch, cache), work))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", type=Path, required=True)
    parser.add_argument("--clang-tidy", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("builds", type=Path, nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    units = find_units(options.builds)
    failures = count_failures(units, options.clang, options.clang_tidy, options.cache)
    print(f"clang-tidy: {len(units) - failures} of {len(units)} files are clean")
    return 0 if units and failures == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
