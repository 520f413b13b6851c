"""The layers of lib/ include only downward, and the lower ones are free of LibTorch."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["core"],
    ["config", "hub", "text"],
    ["data"],
    ["device"],
    ["formats", "comm"],
    ["quant"],
    ["ops"],
    ["model"],
    ["adapter"],
    ["shard", "merge"],
    ["train"],
    ["generate", "doctor"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
TORCH = {"ATen", "c10", "torch"}


def is_allowed(folder, included):
    if folder == "kernels":
        return included not in LEVELS and included not in TORCH
    if included in TORCH or included == "kernels":
        return LEVELS[folder] >= LEVELS["device"]
    return included == folder or LEVELS.get(included, -1) < LEVELS[folder]


def test_the_rule_rejects_what_it_should():
    assert is_allowed("train", "shard")
    assert not is_allowed("model", "shard")
    assert not is_allowed("hub", "text")
    assert not is_allowed("data", "ATen")
    assert not is_allowed("kernels", "core")


def test_includes_go_downward():
    folders = [path for path in (ROOT / "lib").iterdir() if path.is_dir()]
    assert {folder.name for folder in folders} <= LEVELS.keys()
    includes = [
        (folder.name, source, included)
        for folder in [*folders, ROOT / "kernels"]
        for source in folder.rglob("*")
        if source.suffix in {".cpp", ".hpp", ".cu", ".cuh"}
        for included in re.findall(r'^#include ["<](\w+)/', source.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 100
    assert [(source, included) for folder, source, included in includes if not is_allowed(folder, included)] == []
