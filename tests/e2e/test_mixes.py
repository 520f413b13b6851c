"""Random mixes of family, adapter, quantization and objective give one curve, however they are run.

Mix i follows from i alone. PEFTRUN_TEST_MIXES sets how many are run, or which: `100` or `40:50`.
"""

import functools
import os
import random
import re

import families
import pytest
from harness import DEVICE, GPUS, Float32Job
from objectives import OBJECTIVES, rows_for, settings_for
from safetensors import safe_open

TOLERANCE = 1e-4
MIXES = range(*map(int, os.environ.get("PEFTRUN_TEST_MIXES", str(len(families.FAMILIES))).split(":")))
TRAINING = {"train.batch_size": 5, "train.epochs": 2, "train.learning_rate": 3e-3, "train.warmup": 0, "data.eval": 2}
FROZEN = {"wpe", "embed_tokens_per_layer", "embed_out"}
EMBEDDINGS = {"lm_head", "embed_tokens", "embed_in", "embeddings", "wte"}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return functools.cache(lambda family: families.make_steady_model(tmp_path_factory.mktemp(family), family))


def module_names(family, model):
    """The last words of the paths of the linear layers, of the norms and of the two embeddings."""
    linears, norms, embeddings = set(), set(), {"lm_head"}
    with safe_open(model / "model.safetensors", "pt") as tensors:
        for key in tensors.keys():  # noqa: SIM118
            if ".indexer." in key or ".ple_embedding." in key:  # Neither gets a gradient.
                continue
            *_, name, role = key.split(".")
            name = families.NAMES_IN_MEMORY.get(family, {}).get(name, name)
            dimensions = len(tensors.get_slice(key).get_shape())
            if role != "weight" or dimensions > 2 or name in FROZEN or re.fullmatch(families.TOWERS, key):
                continue
            (norms if dimensions == 1 else embeddings if name in EMBEDDINGS else linears).add(name)
    return sorted(linears), sorted(norms), sorted(embeddings)


def some(draw, names, share):
    return [name for name in names if draw.random() < share]


def draw_adapter(draw, family, model, may_add_tokens):
    linears, norms, embeddings = module_names(family, model)
    if family in families.EXPERT_PARAMETERS:
        linears = [name for name in linears if name not in ("gate", "router", "layer")]
    has_embedding_norm = family == "muse_glimmer"  # Which can be trained only as a whole.
    kind = draw.choice(["lora", "dora", "dora", "ssf"])
    spared = draw.choice([name for name in linears if name != "gate"])  # Something must be left to adapt.
    saved = some(draw, norms, 0.35) + some(draw, [name for name in linears if name != spared], 0.1)
    if b"gate.e_score_correction_bias" in (model / "model.safetensors").read_bytes():
        saved = [name for name in saved if name != "gate"]  # Such a router cannot be trained as a whole.
    saved_embeddings = some(draw, embeddings, 0.2)
    settings = {"adapter.type": kind, "adapter.modules_to_save": saved + saved_embeddings}
    adapted_embeddings = [] if kind == "ssf" or saved_embeddings else some(draw, embeddings[has_embedding_norm:], 0.4)
    if adapted_embeddings or draw.random() < 0.5:
        others = [name for name in linears + (norms if kind == "ssf" else []) if name not in saved]
        settings["adapter.targets"] = sorted({spared, *some(draw, others, 0.6), *adapted_embeddings})
    if kind != "ssf":
        settings |= {"adapter.rank": draw.choice([1, 3, 8]), "adapter.dropout": draw.choice([0, 0.2])}
    if family in families.EXPERT_PARAMETERS:
        settings["adapter.target_parameters"] = some(draw, families.EXPERT_PARAMETERS[family], 0.6)
    if not adapted_embeddings and not has_embedding_norm and draw.random() < 0.2 and may_add_tokens:
        settings["tokenizer.add_tokens"] = ["ae", "bc"]
    return settings


def draw_layout(draw):
    ranks = draw.randint(1, 3 if DEVICE == "cpu" else min(3, GPUS))
    recomputes = draw.random() < 0.6
    return ranks, {
        "train.gradient_checkpointing": recomputes,
        "train.micro_batch_tokens": draw.choice([1, 16, 50, "auto"]),
        "distributed.offload": draw.choice(["none", "weights", *(["activations", "both"] if recomputes else [])]),
        "distributed.shard_over": draw.choice(["all", "all", "node", 1]),
    }


@pytest.mark.parametrize("mix", MIXES)
def test_the_defaults_and_a_drawn_layout_follow_the_reference_kernels(model_of, tmp_path, mix):
    draw = random.Random(mix)
    family = families.FAMILIES[mix % len(families.FAMILIES)]
    model = model_of(family)
    objective = draw.choice(OBJECTIVES)
    rows = rows_for(objective, 11, seed=mix)
    quantization = draw.choice(["nf4", "nf4", "fp4", "int8", "none"])
    settings = {
        **TRAINING,
        **settings_for(objective, model_of("phi3" if family == "llama" else "llama")),
        "model.quantization": quantization,
    }
    if families.has_experts(family):
        settings["train.router_aux_loss"] = draw.choice([0, 0.5])
    job = Float32Job(tmp_path, model, rows, settings)

    may_add_tokens = objective != "distill"  # The teacher lacks them.
    adapter = draw_adapter(draw, family, model, may_add_tokens)
    start = draw.choice(["new", "new", "model.base_adapters", "adapter.init_from"])
    if start != "new":
        earlier = job.train(draw_adapter(draw, family, model, may_add_tokens)).folder
        adapter = {start: earlier} if start == "adapter.init_from" else {**adapter, start: [earlier]}
    ranks, layout = draw_layout(draw)
    if families.has_experts(family):
        layout["distributed.expert_units"] = draw.choice([0, 1, 2, 3, 9])
    print(family, settings, adapter, ranks, layout, sep="\n")

    expected = job.train({**adapter, "distributed.kernels": "reference"})
    assert len(expected.losses) == (8 if objective == "kto" else 4)  # It makes two examples of a pair.
    before, after = expected.column("eval_loss")
    assert abs(after - before) > TOLERANCE
    for run in [job.train(adapter), job.train({**adapter, **layout}, ranks=ranks)]:
        assert run.losses == pytest.approx(expected.losses, abs=TOLERANCE)
        assert run.column("eval_loss") == pytest.approx([before, after], abs=TOLERANCE)
        assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=1e-3)
