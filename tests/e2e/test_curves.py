"""Loss curves against PEFT in float32 and bfloat16, at sizes that take a GPU's vector loads and flash attention."""

import families
import pytest
import python_stack as stack
import torch
from harness import DEVICE, GPUS, Job, Run
from preferences import BETA, answer_log_probabilities, text_pairs

SIZES = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "head_dim": 64,
    "initializer_range": 0.08,
}
EXPERTS = {"moe_intermediate_size": 64, "mlp_only_layers": [], "use_sliding_window": False, "norm_topk_prob": True}
TOLERANCES = {"float32": 5e-4, "bfloat16": 3e-2}
LEARNING_RATE = 3e-3
RANKS = 1 if DEVICE == "cuda" and GPUS < 2 else 2


class Case:
    """Three epochs of two steps, from an adapter that PEFT wrote."""

    def __init__(self, name, folder):
        self.name = name
        self.quantization = "none" if name == "experts" else "nf4"  # bitsandbytes leaves experts as they are.
        self.rows = text_pairs(8) if name == "dpo" else stack.token_rows(8, longest=120)
        if name == "experts":
            config = families.tiny_config("qwen3_moe", **SIZES, **EXPERTS)
            self.model = stack.make_model(folder / "model", torch.bfloat16, config=config)
            self.start = families.make_expert_adapter(self.model, folder / "start")
        else:
            self.model = stack.make_model(folder / "model", torch.bfloat16, **SIZES)
            self.start = stack.make_adapter(stack.load_base(self.model), folder / "start", r=8, use_dora=name != "lora")
        self.expected = {dtype: self.train_with_peft(dtype) for dtype in TOLERANCES}

    def load(self, dtype):
        base = stack.load_base(self.model, self.quantization, dtype=getattr(torch, dtype))
        return families.keep_gate_and_up_apart(stack.load_adapter(base, self.start))

    def train_with_peft(self, dtype):
        reference = self.load(dtype) if self.name == "dpo" else None

        def dpo_loss(model, pairs):
            log_ratios = answer_log_probabilities(model, pairs) - answer_log_probabilities(reference, pairs).detach()
            return -torch.nn.functional.logsigmoid(BETA * (log_ratios[:, 0] - log_ratios[:, 1])).mean()

        batches = [self.rows[:4], self.rows[4:]] * 3
        loss_of = dpo_loss if self.name == "dpo" else stack.mean_loss
        return stack.train(self.load(dtype), batches, LEARNING_RATE, loss_of=loss_of)["loss"]

    def job(self, dtype, folder):
        settings = {
            "model.dtype": dtype,
            "model.quantization": self.quantization,
            "adapter.init_from": self.start,
            "data.shuffle": False,
            "train.objective": "dpo" if self.name == "dpo" else "sft",
            "train.batch_size": 4,
            "train.epochs": 3,
            "train.learning_rate": LEARNING_RATE,
            "train.warmup": 0,
        }
        return Job(folder, self.model, self.rows, settings)

    def check(self, losses, dtype, record_property):
        record_property("loss", f"{losses[0]:.4f} -> {losses[-1]:.4f}")
        distances = {
            theirs: max(abs(ours - wanted) for ours, wanted in zip(losses, self.expected[theirs], strict=True))
            for theirs in dict.fromkeys(["float32", dtype])
        }
        for theirs, distance in distances.items():
            record_property(f"away from PEFT in {theirs}", f"{distance:.1e}")
        assert losses[0] - losses[-2] > 10 * TOLERANCES["bfloat16"]
        for theirs in distances:
            assert losses == pytest.approx(self.expected[theirs], abs=TOLERANCES[dtype])


@pytest.fixture(scope="module")
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("case", ["lora", "dora", "experts", "dpo"], indirect=True)
def test_curve(case, dtype, tmp_path, record_property):
    case.check(case.job(dtype, tmp_path).train(ranks=RANKS).losses, dtype, record_property)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("case", ["dora"], indirect=True)
def test_resumed_curve(case, dtype, tmp_path, record_property):
    job = case.job(dtype, tmp_path)
    job.call("train", flags=["--stop-after", 3], ranks=RANKS, code=75)
    resumed = job.call("train", {"train.gradient_checkpointing": True})
    assert "step-3" in resumed.stderr
    case.check(Run(job.output, resumed).losses, dtype, record_property)
