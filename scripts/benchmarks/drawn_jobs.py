"""Seeded random jobs of a few seconds each: a model of any family, data of ragged lengths, and settings."""

import json
import random
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
import workbench
from safetensors.torch import save_file

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "gpt_neox", "gpt2"]
FAMILIES += ["qwen3_5_text", "gemma4_text", "gemma4_unified_text", "olmo3", "glm4", "cohere2"]
EXPERT_FAMILIES = ["mixtral", "qwen3_moe", "qwen2_moe", "qwen3_next", "gpt_oss"]
STEPS = 2
STEP_FLOPS = 1e11
MOST_WEIGHTS = 1.2e8


@dataclass
class DrawnJob:
    title: str
    ranks: int
    settings: dict[str, object]
    model: Path
    shapes: dict[str, tuple[int, ...]]

    def write_weights(self) -> None:
        """`plan` needs none."""
        save_file(random_tensors(self.shapes, torch.bfloat16), self.model / "model.safetensors", {"format": "pt"})


def random_tensors(shapes: dict[str, tuple[int, ...]], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """The matrices repeat one block of values, which is quick. Vectors are near 1, or 0 if they are biases."""
    block = (0.02 * torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))).to(dtype)
    tensors = {}
    for name, shape in shapes.items():
        count = torch.Size(shape).numel()
        values = block.repeat(count // len(block) + 1) if count > len(block) else block
        tensors[name] = values[:count].view(shape) + (len(shape) == 1 and not name.endswith("bias"))
    return tensors


def draw_config(draw: random.Random, is_narrow: bool, families: list[str]) -> Any:
    family = draw.choice(families)
    hidden = draw.choice([128, 256, 256] if is_narrow else [384, 512, 768, 1024, 1536])
    experts = draw.choice([4, 8, 16]) if family in EXPERT_FAMILIES else 0
    inner = int(hidden * (draw.choice([0.5, 1, 2]) if experts else draw.choice([2.5, 3.5, 4, 6])))
    block = 4 * hidden**2 + 3 * hidden * inner * max(experts, 1)
    heads = hidden // 64
    sizes: dict[str, Any] = {
        "hidden_size": hidden,
        "num_hidden_layers": max(2, min(draw.randint(2, 12), int(MOST_WEIGHTS / block))),
        "num_attention_heads": heads,
        "num_key_value_heads": draw.choice([heads, heads // 2, 1]),
        "head_dim": draw.choice([64, 128]),
        **dict.fromkeys(
            ["intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size", "n_inner"], inner
        ),
        **dict.fromkeys(["num_local_experts", "num_experts"], experts),
        "linear_num_key_heads": max(1, hidden // 128),
        "linear_num_value_heads": max(1, hidden // 128) * 2,
        "vocab_size_per_layer_input": 32000,
        "hidden_size_per_layer_input": 64,
        "num_experts_per_tok": draw.choice([2, 2, 4]),
        "vocab_size": draw.choice([1024, 4096] if is_narrow else [2048, 8192, 32000]),
        "tie_word_embeddings": draw.random() < 0.5,
        "max_position_embeddings": 4096,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
    }
    defaults = transformers.AutoConfig.for_model(family)
    known = {key: value for key, value in sizes.items() if key in vars(defaults)}
    known |= {defaults.attribute_map[key]: sizes[key] for key in defaults.attribute_map if key in sizes}
    if family.startswith("gemma4"):
        pairs = max(2, int(known["num_hidden_layers"]) // 2)
        kinds = ["sliding_attention", "full_attention"] * pairs
        known |= {
            "num_hidden_layers": 2 * pairs,
            "layer_types": kinds,
            "num_kv_shared_layers": 2,
            "global_head_dim": 128,
        }
    return transformers.AutoConfig.for_model(family, dtype="bfloat16", **known)


def write_tokenizer(model: Path) -> None:
    """It makes a token of each letter."""
    vocabulary = {token: index for index, token in enumerate(["<end>", *string.ascii_letters])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(model / "tokenizer.json"))
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))


def write_adapter(folder: Path, shapes: dict[str, tuple[int, ...]], is_transposed: bool, rank: int, dora: bool) -> Path:
    """On the blocks' linear layers, but for experts and routers."""
    sizes: dict[str, tuple[int, ...]] = {}
    targets = set()
    for name, shape in shapes.items():
        path = name.removesuffix(".weight")
        if (
            len(shape) != 2
            or not any(map(str.isdigit, path.split(".")))
            or not name.endswith(".weight")
            or path.endswith((".gate", ".router"))
        ):
            continue
        outputs, inputs = reversed(shape) if is_transposed else shape
        targets.add(path)
        sizes[f"base_model.model.{path}.lora_A.weight"] = (rank, inputs)
        sizes[f"base_model.model.{path}.lora_B.weight"] = (outputs, rank)
        if dora:
            sizes[f"base_model.model.{path}.lora_magnitude_vector"] = (outputs,)
    folder.mkdir()
    save_file(random_tensors(sizes, torch.float32), folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "use_dora": dora, "target_modules": sorted(targets)}
    (folder / "adapter_config.json").write_text(json.dumps({**config, "fan_in_fan_out": is_transposed}))
    return folder


def draw_rows(draw: random.Random, count: int, longest: int, vocabulary: int, pairs: bool) -> list[Any]:
    shortest = max(4, int(longest * draw.choice([0.05, 0.5, 1])))
    prompt_share = draw.choice([0, 0.3, 0.8])
    rows: list[Any] = []
    for _ in range(count):
        length = draw.randint(shortest, longest)
        prompt = max(1, int(length * prompt_share))
        if pairs:
            sizes = {"prompt": prompt, "chosen": length - prompt, "rejected": draw.randint(1, length - prompt)}
            rows.append({name: "".join(draw.choices(string.ascii_letters, k=size)) for name, size in sizes.items()})
        else:
            ids = draw.choices(range(vocabulary), k=length)
            rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return rows


def draw_job(draw: random.Random, folder: Path, is_narrow: bool, families: list[str]) -> DrawnJob:
    """Writes all but the model's weights. A narrow model gets many tokens, so its activations outweigh the rest."""
    config = draw_config(draw, is_narrow, families)
    model = folder / "model"
    config.save_pretrained(model)
    write_tokenizer(model)
    with torch.device("meta"):
        outline = transformers.AutoModelForCausalLM.from_config(config)
    scalars = [(name, buffer) for name, buffer in outline.named_buffers() if name.endswith("layer_scalar")]
    shapes = {name: tuple(tensor.shape) for name, tensor in [*outline.named_parameters(), *scalars]}
    words = [f"{config.model_type} {config.hidden_size} × {config.num_hidden_layers}"]
    settings: dict[str, object] = {"model.path": model, "distributed.device": "cpu", "train.max_steps": STEPS}

    def choose(key: str, values: list[Any], word: str) -> Any:
        """The first value stands for the default."""
        value = draw.choice(values)
        if value != values[0]:
            settings[key] = value
            words.append(word.format(value))
        return value

    pairs = choose("train.objective", ["sft", "sft", "dpo"], "DPO") == "dpo"
    choose("model.quantization", ["nf4", "nf4", "int8", "none"], "quantization {}")
    choose("model.dtype", ["auto", "auto", "auto", "bfloat16"], "{}")
    earlier = draw.choice(["", "", "", "model.base_adapters", "model.base_adapters", "adapter.init_from"])
    kind = "lora"
    if earlier:
        rank, dora = draw.choice([8, 32] if is_narrow else [16, 64, 128]), draw.random() < 0.4
        adapter = write_adapter(folder / "earlier", shapes, config.model_type == "gpt2", rank, dora)
        settings[earlier] = [adapter] if earlier == "model.base_adapters" else adapter
        words.append(f"{'over' if earlier == 'model.base_adapters' else 'from'} a {'DoRA' if dora else 'LoRA'}")
    if earlier != "adapter.init_from":
        kind = choose("adapter.type", ["lora", "lora", "dora", "dora", "ssf"], "{}")
        if kind != "ssf":
            choose("adapter.rank", [16, 16, 32] if is_narrow else [16, 16, 64, 256], "rank {}")
        norm = {"gpt2": "ln_1", "olmo3": "q_norm"}.get(config.model_type, "input_layernorm")
        saved = choose("adapter.modules_to_save", [[], [], [], [], ["lm_head"], [norm]], "saves {0[0]}")
        if kind != "ssf" and not saved:
            choose("adapter.targets", ["all-linear"] * 4 + [r"lm_head|.*(attn|attention)\.\w+"], "head adapted")
    if kind != "ssf" and not pairs:
        choose("adapter.dropout", [0, 0, 0.1], "dropout")
    if choose("train.gradient_checkpointing", ["auto", True], "recomputes") is True:
        choose("distributed.offload", ["auto", "auto", "auto", "both"], "offload")
    choose("train.micro_batch_tokens", ["auto", "auto", 256, 4096, 16384], "micro-batch {}")
    held_out = choose("data.eval", [0, 0, 2], "evaluates")
    choose("output.merged", [False, False, False, True], "merges")

    weights = sum(torch.Size(shape).numel() for shape in shapes.values())
    sides = 2 if pairs else 1
    tokens = min(16384, int(STEP_FLOPS / 6 / weights))
    longest = max(8, min(tokens // sides, draw.choice([128, 512, 2048])))
    batch = max(1, tokens // sides // longest)
    rows = draw_rows(draw, STEPS * batch + held_out, longest, config.vocab_size, pairs)
    settings["data.train"] = workbench.write_jsonl(folder / "rows.jsonl", rows)
    settings |= {"train.batch_size": batch, "data.max_length": 4096}
    words.insert(1, f"{batch} × {longest} tokens")
    return DrawnJob(", ".join(words), draw.choice([1, 1, 1, 2, 2, 3, 3]), settings, model, shapes)
