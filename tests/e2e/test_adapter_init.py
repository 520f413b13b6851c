"""adapter.init: PiSSA and EVA against PEFT, on any number of ranks and across a resume."""

import json
import re

import families
import peft
import pytest
import python_stack as stack
import torch
from adapter_variants import TRAINING, merged
from harness import DEVICE, Float32Job, Job, Run
from peft.tuners.lora import eva
from peft.utils.incremental_pca import IncrementalPCA
from preferences import DPO, START_LOSS, text_pairs
from safetensors.torch import load_file

RANK, ALPHA = 5, 8
ROWS = stack.token_rows(8, longest=60)
BATCHES = [ROWS[:4], ROWS[4:]] * 2
SETTINGS = {
    **TRAINING,
    "train.learning_rate": 2e-3,
    "train.weight_decay": 5,
    "model.quantization": "none",
    "adapter.rank": RANK,
    "adapter.alpha": ALPHA,
    "data.shuffle": False,
}
UNTRAINED = {"train.learning_rate": 0, "train.max_steps": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Wide enough that the SVD's iteration has to restart."""
    sizes = {"hidden_size": 168, "intermediate_size": 204, "num_hidden_layers": 2, "initializer_range": 0.08}
    return stack.make_model(tmp_path_factory.mktemp("wide"), **sizes)


def job_with(init, model, folder, settings=None):
    return Float32Job(
        folder, model, ROWS, {**SETTINGS, "adapter.init": init, "data.eval": folder / "train.jsonl", **(settings or {})}
    )


def factors(folder):
    """A and B, by the module's name in PEFT."""
    tensors = load_file(folder / "adapter_model.safetensors")
    names = [name.removesuffix(".lora_A.weight") for name in tensors if "lora_A" in name]
    return {name: (tensors[f"{name}.lora_A.weight"], tensors[f"{name}.lora_B.weight"]) for name in names}


def peft_model(base, init, **settings):
    config = {"r": RANK, "lora_alpha": ALPHA, "target_modules": "all-linear", "init_lora_weights": init}
    return peft.get_peft_model(base, peft.LoraConfig(**config, **settings))


def assert_same_up_to_sign(rows, expected):
    signs = (rows * expected).sum(1, keepdim=True).sign()
    torch.testing.assert_close(rows * signs, expected, atol=2e-4, rtol=0)


def assert_trains_as(run, expected, model):
    history = stack.train(expected, BATCHES, 2e-3, weight_decay=5)
    assert history["loss"][0] - history["loss"][2] > 0.1
    assert run.losses == pytest.approx(history["loss"], abs=5e-4)
    assert run.column("grad_norm") == pytest.approx(history["grad_norm"], rel=1e-3)
    stack.assert_same_logits(stack.load_adapter(stack.load_base(model, "none"), run.folder), expected, ROWS[:2], 5e-3)


def test_pissa_starts_and_trains_as_in_peft_and_loads_on_the_original_base(model, tmp_path, monkeypatch):
    # Two of q_proj's singular values lie too close for LAPACK to tell their vectors apart in float32.
    svd = torch.linalg.svd
    monkeypatch.setattr(torch.linalg, "svd", lambda w, **options: [x.float() for x in svd(w.double(), **options)])
    run = job_with("pissa", model, tmp_path).train()
    expected = peft_model(stack.load_base(model, "none"), "pissa")
    found = factors(run.folder)
    assert len(found) == 14
    for name, (a, b) in found.items():
        layer = expected.get_submodule(name)
        assert_same_up_to_sign(a[RANK:], layer.lora_A["default"].weight.data)
        assert_same_up_to_sign(b[:, RANK:].T, layer.lora_B["default"].weight.data.T)
    assert_trains_as(run, expected, model)
    stack.assert_same_logits(merged(run.folder), expected, ROWS[:2], 5e-3)


def test_pissa_with_dora_and_rslora_trains_as_in_peft(model, tmp_path):
    settings = {"adapter.type": "dora", "adapter.rslora": True, "train.weight_decay": 0}
    run = job_with("pissa", model, tmp_path, settings).train()
    expected = peft_model(stack.load_base(model, "none"), "pissa", use_dora=True, use_rslora=True)
    assert run.losses == pytest.approx(stack.train(expected, BATCHES, 2e-3)["loss"], abs=5e-4)
    stack.assert_same_logits(stack.load_adapter(stack.load_base(model, "none"), run.folder), expected, ROWS[:2], 5e-3)


@pytest.mark.parametrize("rho", [None, 1])
def test_eva_gives_pefts_components_ranks_and_curve(model, tmp_path, monkeypatch, rho):
    # With exact SVDs, and all the data in each batch, PEFT's incremental PCA is the exact one.
    monkeypatch.setattr(eva, "IncrementalPCA", lambda n_components, **_: IncrementalPCA(n_components))
    expected = peft_model(
        stack.load_base(model, "none"), "eva", eva_config=peft.EvaConfig(**({"rho": rho} if rho else {}))
    )
    batch = {
        key: torch.nn.utils.rnn.pad_sequence([torch.tensor(row[key]) for row in ROWS], True, padding)
        for key, padding in [("input_ids", 0), ("labels", -100)]
    }
    peft.initialize_lora_eva_weights(expected, [batch], show_progress_bar=False)

    job = job_with("eva", model, tmp_path, {"adapter.eva_rho": rho} if rho else {})
    ranks = []
    for name, (a, b) in factors(job.train(UNTRAINED).folder).items():
        layer = expected.get_submodule(name)
        components = layer.lora_A["default"].weight.data if hasattr(layer, "lora_A") else a[:0]
        ranks.append(len(components))
        assert len(a) == (rho or 2) * RANK
        assert_same_up_to_sign(a[: len(components)], components)
        assert not a[len(components) :].any()
        assert not b.any()
    assert sum(ranks) == 14 * RANK
    assert (set(ranks) == {RANK}) == (rho == 1)
    assert_trains_as(job.train(), expected, model)


@pytest.mark.parametrize("init", ["pissa", "eva"])
def test_ranks_and_a_resume_change_nothing_on_a_quantized_base_under_a_frozen_adapter(tiny_model, tmp_path, init):
    earlier = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "earlier", target_modules=["v_proj"])
    settings = {"model.quantization": "nf4", "model.base_adapters": [earlier], "adapter.dropout": 0.1}
    job = job_with(init, tiny_model, tmp_path, {**settings, "adapter.type": "dora", "train.neftune_alpha": 5})
    whole = job.train()
    before, after = whole.column("eval_loss")
    assert before == pytest.approx(
        stack.evaluate(stack.load_adapter(stack.load_base(tiny_model), earlier), ROWS), abs=1e-4
    )
    assert after == pytest.approx(
        stack.evaluate(stack.load_adapter(stack.load_base(tiny_model), whole.folder), ROWS), abs=1e-4
    )

    stopped = job.call("train", {"train.micro_batch_tokens": 40}, ["--stop-after", 2], ranks=3, code=75)
    resumed = job.call("train", {"train.gradient_checkpointing": True})
    assert "initialized the adapter" in stopped.stderr
    assert "initialized the adapter" not in resumed.stderr
    assert Run(job.output, resumed).losses == pytest.approx(whole.losses, abs=1e-4)
    torch.testing.assert_close(factors(job.output), factors(whole.folder), atol=2e-4, rtol=0)


@pytest.mark.parametrize("init", ["pissa", "eva"])
def test_fused_experts_and_a_router_narrower_than_the_rank(tmp_path, init):
    model = families.make_model(tmp_path / "model", "mixtral", num_hidden_layers=1)
    parameters = ["experts.gate_up_proj", "experts.down_proj", "mlp.gate.weight"]
    settings = {"adapter.targets": ["v_proj"], "adapter.target_parameters": parameters, "adapter.rank": 9}
    job = job_with(init, model, tmp_path, settings)
    base = stack.load_base(model, "none")
    mlp = base.model.layers[0].mlp
    if init == "pissa":
        matrix = mlp.experts.gate_up_proj[0].data
    else:
        inputs = []
        mlp.gate.register_forward_hook(lambda _, given, routing: inputs.append((given[0], routing[2])))
        stack.evaluate(base, ROWS)
        matrix = torch.cat(
            [
                x[(choices == 0).any(1) & (torch.tensor(row["labels"]) >= 0)]
                for (x, choices), row in zip(inputs, ROWS, strict=True)
            ]
        )
        matrix -= matrix.mean(0)
    a, _ = factors(job.train(UNTRAINED).folder)["base_model.model.model.layers.0.mlp.experts.base_layer"]
    assert_same_up_to_sign(torch.nn.functional.normalize(a[:9]), torch.linalg.svd(matrix).Vh[:9])

    run = job.train(ranks=2)
    before, after = run.column("eval_loss")
    assert before == pytest.approx(stack.evaluate(base, ROWS), abs=1e-4)
    assert after < before - 0.05
    assert after == pytest.approx(stack.evaluate(stack.load_adapter(base, run.folder), ROWS), abs=1e-4)


@pytest.mark.parametrize("init", ["pissa", "eva"])
def test_dpos_reference_model_is_the_start(tiny_model, tmp_path, init):
    run = Float32Job(tmp_path, tiny_model, text_pairs(4), {**DPO, "adapter.init": init, "train.epochs": 3}).train()
    assert run.losses[0] == pytest.approx(START_LOSS, abs=1e-5)
    assert run.losses[-1] < START_LOSS - 0.05


@pytest.mark.skipif(DEVICE != "cpu", reason="it is about CPU ranks")
def test_the_plan_bounds_evas_peak_where_that_is_above_a_steps(tmp_path):
    model = stack.make_model(tmp_path / "model", intermediate_size=1536, num_hidden_layers=1)
    job = Job(tmp_path, model, stack.token_rows(400, longest=128), {"train.max_steps": 1, "train.batch_size": 1})
    plain, planned = (
        json.loads(job.call("plan", {"adapter.init": init}, ["--json"]).stdout)["bytes_per_rank"]
        for init in ["default", "eva"]
    )
    result = job.train({"adapter.init": "eva"}).result
    assert "from 8192 tokens" in result.stderr
    assert plain < float(re.search(r"held at most ([\d.]+) MiB", result.stdout)[1]) * 2**20 <= planned


def test_what_cannot_be_initialized_is_refused_by_name(job, tiny_model, tmp_path):
    earlier = stack.make_adapter(stack.load_base(tiny_model), tmp_path / "earlier")
    for settings, cause in [
        ({"adapter.type": "ssf"}, "SSF"),
        ({"adapter.targets": ["q_proj", "lm_head"]}, "lm_head"),
        ({"adapter.init_from": earlier}, "adapter.init_from"),
    ]:
        assert re.search(rf"adapter\.init\b.*{cause}", job.refusal({"adapter.init": "pissa", **settings}))
