"""The layers of lib/ include only downward, the lower ones are free of LibTorch, and the seams stay closed."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["core"],
    ["config", "hub", "text"],
    ["data"],
    ["scorer"],
    ["device"],
    ["formats", "comm"],
    ["quant"],
    ["ops"],
    ["model"],
    ["adapter"],
    ["shard", "merge"],
    ["engine"],
    ["generate"],
    ["objective", "optim", "export"],
    ["planner"],
    ["job"],
    ["run"],
    ["report"],
    ["train"],
    ["doctor"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
MOST_FILES = 32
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
    assert not is_allowed("engine", "objective")
    assert not is_allowed("generate", "train")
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


def sources_with(pattern):
    """In lib/ and apps/, outside comments."""
    files = [file for top in ["lib", "apps"] for file in (ROOT / top).rglob("*.?pp")]
    return {
        str(file.relative_to(ROOT))
        for file in files
        if re.search(pattern, re.sub(r"(?m)(^|\s)//.*", "", file.read_text()))
    }


def test_a_folder_holds_one_subject():
    sizes = Counter(file.parent for file in (ROOT / "lib").rglob("*.?pp"))
    del sizes[ROOT / "lib/model/families"]  # A table, with a file for each model_type.
    assert {folder: size for folder, size in sizes.items() if size > MOST_FILES} == {}


@pytest.mark.parametrize(
    ("pattern", "owners"),
    [
        pytest.param(
            r"(?i)(?<!g)dpo(?!int)",
            (
                "lib/objective/objectives/dpo.",
                "lib/objective/pairs/dpo_losses.",
                "lib/config/objectives/dpo.",
                "lib/config/dialects/",
            ),
            id="an objective",
        ),
        pytest.param(r"codecs::k(?!Dense)|importers::", ("lib/quant/",), id="a stored format"),
        pytest.param(
            r"\b(AttentionConfig|MlpConfig|ExpertsConfig|KeyValueCache)\b",
            ("lib/model/", "lib/export/"),
            id="a block's parts",
        ),
        pytest.param(r"(\.|->)block_forward\(", ("lib/engine/pass.cpp",), id="the walk over the blocks"),
    ],
)
def test_only_its_owner_knows(pattern, owners):
    found = sources_with(pattern)
    assert found
    assert {file for file in found if not file.startswith(owners)} == set()


def test_below_the_job_no_module_takes_the_whole_config():
    folders = {file.split("/")[1] for file in sources_with(r"\bConfig\b") if not file.startswith("lib/data/request.")}
    assert {folder for folder in folders if LEVELS.get(folder, LEVELS["job"]) < LEVELS["job"]} == {"config"}
