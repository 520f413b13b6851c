"""Counts the LoRA and QLoRA examples of axolotl's source package that peftrun accepts, and what blocks the others.

An example is accepted if the config reader takes it unchanged, and its model's family and stored format are among
those of this checkout. No model or data set is opened, so the tables below say what each model is.
"""

import argparse
import collections
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

VERSION = "0.21.0"
LIB = Path(__file__).resolve().parents[2] / "lib"

# The decoder's model_type, by the first regex that occurs in `base_model`. These come from the models' cards and
# axolotl's READMEs. Models that occur only in examples with images or audio are left out.
FAMILIES = {
    "Llama-4": "llama4",
    "Llama-[23]|llama-3B|MiniCPM5": "llama",
    "Mixtral": "mixtral",
    "Mistral-7B|Devstral-Small-2507|Magistral-Small-250[67]": "mistral",
    "Ministral-8B": "ministral",
    "Ministral-3|Mistral-Medium-3|Shieldstral": "mistral3",
    "Mistral-Small-4": "mistral4",
    "Voxtral": "voxtral",
    "cogito-v1-preview-qwen": "qwen2",
    "Qwen3.8-Flash-Next": "qwen4_exp",
    "Qwen3-Next": "qwen3_next",
    r"Qwen3\.[56]-\d+B-A\d|Nex-N2.5-mini": "qwen3_5_moe",
    r"Qwen3\.[58]-": "qwen3_5",
    "Qwen3-30B-A3B": "qwen3_moe",
    "Qwen3-|Plano-Orchestrator-4B": "qwen3",
    "gemma-2-": "gemma2",
    "gemma-3-(270m|1b)": "gemma3_text",
    "gemma-3-": "gemma3",
    "gemma-3n": "gemma3n",
    "gemma-4-12B": "gemma4_unified",
    "[gG]emma-4-": "gemma4",
    "gpt-oss": "gpt_oss",
    "Phi-3": "phi3",
    "phi-1_5": "phi",
    "command-r7b": "cohere2",
    "Olmo-3": "olmo3",
    "GLM-4-32B": "glm4",
    "GLM-4.5": "glm4_moe",
    "GLM-4.7-Flash": "glm4_moe_lite",
    "GLM-5.2": "glm_moe_dsa",
    "GLM-5.3-Flash": "glm5_next",
    "Nemotron-Labs-Diffusion": "nemotron_labs_diffusion",
    "Nemotron-3": "nemotron_h",
    "Nemotron-Mini": "nemotron",
    "AFM-": "arcee",
    "Apertus": "apertus",
    "[bB]eam-": "beam",
    "DeepSeek-V4": "deepseek_v4",
    "Falcon-H1": "falcon_h1",
    "Hunyuan": "hunyuan_v1_dense",
    "Jamba": "jamba",
    "K2-Horizon": "k2_horizon",
    "Kimi-Linear": "kimi_linear",
    "LFM2-8B-A1B": "lfm2_moe",
    "Ling-3": "bailing_hybrid",
    "MiMo": "mimo",
    "MiniMax-M2": "minimax_m2",
    "Seed-OSS": "seed_oss",
    "Trinity": "afmoe",
}
# The quant_method of those that are stored quantized, likewise.
FORMATS = {
    "NVFP4": "modelopt",
    "GPTQ": "gptq",
    "gpt-oss": "mxfp4",
    "bnb-nf4": "bitsandbytes",
    "BF16": None,
    "MiniMax-M2|Ministral-3-.*Instruct|Mistral-Medium-3|Mistral-Small-4": "fp8",
}
# Refused once the model is known. PEFT skips a name that matches no layer, and GLM-4 has no gate_proj or up_proj.
# Ling's `dense` is a name in axolotl's own model code, for what transformers calls o_proj.
ABSENT_TARGETS = {"glm4/qlora-32b.yaml", "ling3/ling-3.0-flash-qlora.yaml", "ling3/ling-3.0-tiny-lora.yaml"}


def download(folder: Path) -> Path:
    options = ["--quiet", "--no-deps", "--no-binary", "axolotl", "--dest", str(folder)]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, f"axolotl=={VERSION}"], check=True)
    return folder / f"axolotl-{VERSION}.tar.gz"


def unpack_examples(package: Path, folder: Path) -> Path:
    examples = f"axolotl-{VERSION}/examples/"
    with tarfile.open(package) as archive:
        archive.extractall(folder, [each for each in archive if each.name.startswith(examples)], filter="data")
    return folder / examples


def value_of(key: str, config: Path) -> str:
    found = re.search(rf"^{key}: *[\"']?([^\s\"'#]*)", config.read_text(), re.MULTILINE)
    return found[1] if found else ""


def look_up(table: Mapping[str, str | None], model: str) -> str | None:
    return next((value for pattern, value in table.items() if re.search(pattern, model)), None)


def refused_keys(config: Path) -> list[str]:
    result = subprocess.run(["probe_config", config], capture_output=True, text=True, check=False)
    keys = re.findall(rf"{re.escape(config.name)}:\d+: ([\w.]+): ", result.stderr)
    if result.returncode != (2 if keys else 0):
        sys.exit(f"{config.name} ended with code {result.returncode}: {result.stderr}")
    return [f"rl: {value_of('rl', config)}" if key == "rl" else key for key in keys]


def stored_formats() -> set[str]:
    sources = "".join(path.read_text() for path in (LIB / "quant/importers").glob("*.cpp"))
    return set(re.findall(r"Importer importers::(\w+)\(", sources))


def blocker_of(name: str, config: Path) -> str | None:
    """The first of these: images or audio, the family, the stored format, keys, target modules."""
    keys = refused_keys(config)
    if "processor_type" in keys:
        return "images or audio"
    model = value_of("base_model", config)
    family = look_up(FAMILIES, model)
    if family is None:
        sys.exit(f"{name}: add {model} to FAMILIES")
    if not (LIB / f"model/families/{family}.cpp").exists():
        return f"family {family}"
    if (stored := look_up(FORMATS, model)) and stored not in stored_formats():
        return f"format {stored}"
    if keys:
        return "key " + ", ".join(keys)
    return "target modules that the model lacks" if name in ABSENT_TARGETS else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package", type=Path, help=f"axolotl-{VERSION}.tar.gz, in place of downloading it")
    parser.add_argument("--list", action="store_true", help="also print each example's verdict")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        examples = unpack_examples(arguments.package or download(Path(scratch)), Path(scratch))
        configs = {str(path.relative_to(examples)): path for path in sorted(examples.rglob("*.y*ml"))}
        verdicts = {
            name: blocker_of(name, path)
            for name, path in configs.items()
            if not name.startswith("archived/") and value_of("adapter", path) in ("lora", "qlora")
        }
    if arguments.list:
        for name, blocker in verdicts.items():
            print(f"{name}: {blocker or 'accepted'}")
    counts = collections.Counter(verdicts.values())
    print(f"{counts.pop(None, 0)} of the {len(verdicts)} LoRA examples of axolotl {VERSION} are accepted. Blockers:")
    for blocker, count in counts.most_common():
        print(f"{count:4}  {blocker}")


if __name__ == "__main__":
    main()
