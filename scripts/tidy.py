"""Runs clang-tidy on every file of some builds, and skips those that passed before with the same content."""

import argparse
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


@dataclass
class Unit:
    source: Path
    flags: list[str]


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
                units.setdefault(source, Unit(source, clang_flags(entry["command"])))
    return list(units.values())


def project_files(unit: Unit) -> set[Path]:
    """The source and the project's headers that it reaches. The flags name the toolchain, which covers the rest."""
    folders = [Path(flag[2:]) for flag in unit.flags if flag.startswith("-I")]
    found = {unit.source}
    waiting = [unit.source]
    while waiting:
        file = waiting.pop()
        for name in INCLUDE.findall(file.read_text()):
            for folder in [file.parent, *folders]:
                header = (folder / name).resolve()
                if header.is_relative_to(ROOT) and header.is_file() and header not in found:
                    found.add(header)
                    waiting.append(header)
    return found


def content_key(unit: Unit, clang_tidy: Path) -> str:
    """The same in any checkout."""
    digest = hashlib.sha256(f"{clang_tidy} {unit.source} {unit.flags}".replace(str(ROOT), "").encode())
    settings = [folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(ROOT)]
    for file in [*sorted(project_files(unit)), *filter(Path.exists, settings)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def precompile(units: list[Unit], clang: Path, header: Path) -> list[str]:
    """Parsing libraries is most of clang-tidy's time. Returns flags that load those which these units often use."""
    if len(units) < 4:
        return []
    uses = Counter(
        name
        for unit in units
        for name in {name for file in project_files(unit) for name in PLAIN_HEADER.findall(file.read_text())}
    )
    header.write_text("".join(f"#include {name}\n" for name in sorted(uses) if 5 * uses[name] >= len(units)))
    output = str(header.with_suffix(".pch"))
    flags = [*units[0].flags, "-xc++-header", "-fpch-instantiate-templates", "-w"]
    subprocess.run([str(clang), *flags, str(header), "-o", output], check=True)
    return ["-include-pch", output]


def passes(unit: Unit, more_flags: list[str], clang_tidy: Path, cache: Path) -> bool:
    stamp = cache / content_key(unit, clang_tidy)
    command = [str(clang_tidy), "--quiet", str(unit.source), "--", *unit.flags, *more_flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def count_failures(units: list[Unit], clang: Path, clang_tidy: Path, cache: Path) -> int:
    groups: dict[tuple[str, ...], list[Unit]] = defaultdict(list)
    for unit in units:
        if not (cache / content_key(unit, clang_tidy)).exists():
            groups[tuple(unit.flags)].append(unit)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        headers = {
            flags: pool.submit(precompile, group, clang, Path(scratch, f"{index}.hpp"))
            for index, (flags, group) in enumerate(groups.items())
        }
        checks = [
            pool.submit(passes, unit, headers[flags].result(), clang_tidy, cache)
            for flags, group in groups.items()
            for unit in group
        ]
        return sum(not check.result() for check in checks)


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
