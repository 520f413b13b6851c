"""transformers, PEFT and bitsandbytes, run live as the reference, and the tiny models that they run."""

import ctypes
import random

import bitsandbytes
import peft
import peft.optimizers
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)
# On such CPUs it would evaluate in bfloat16, from weights repacked so that PEFT's DoRA misreads them.
bitsandbytes.nn.modules.has_avx512bf16 = lambda: False


def dequantize_as_one_row(name):
    """With AVX-512, bitsandbytes takes wrong scales where rows are whole vectors and not whole blocks, as at 48."""
    kernel = getattr(bitsandbytes.cextension.lib, name)

    def flat(codes, scales, output, block_size, rows, columns):
        kernel(codes, scales, output, block_size, ctypes.c_longlong(1), ctypes.c_longlong(rows.value * columns.value))

    setattr(bitsandbytes.cextension.lib, name, flat)


for codes in ("nf4", "fp4"):
    for dtype in ("fp32", "bf16", "fp16"):
        dequantize_as_one_row(f"cdequantize_blockwise_cpu_{codes}_{dtype}")

VOCABULARY = 301
# No size is a multiple of a vector, of an NF4 block or of 3 ranks, and the vocabulary takes several slices.
TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 40,
    "intermediate_size": 76,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.15,
}


def byte_tokenizer():
    """A token for each byte, then <s> and </s>. The pad token is EOS."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )


def class_for(config):
    """The one that has all of a checkpoint's parts."""
    # transformers lists Mistral 4's text model among the multimodal ones, and not as a causal one.
    is_multimodal = "text_config" in config.sub_configs or config.model_type == "mistral4"
    return transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM


def class_in(folder):
    return class_for(transformers.AutoConfig.from_pretrained(folder))


def make_model(folder, dtype=torch.float32, max_shard_size="1GB", config=None, **settings):
    """A Llama, unless `config` is given."""
    torch.manual_seed(0)
    config = config or transformers.LlamaConfig(**{**TINY, **settings})
    model = class_for(config).from_config(config)
    with torch.no_grad():
        stored = ("layer_scalar", "e_score_correction_bias", "expert_bias")
        scalars = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith(stored)]
        for name, parameter in [*model.named_parameters(), *scalars]:
            if parameter.ndim == 1 or name.endswith("_bias"):  # Weights of 1 and biases of 0 would hide their misuse.
                parameter.add_(0.2 * torch.randn_like(parameter))
            if "gemma4" in config.model_type and name.endswith("self_attn.k_norm.weight"):
                parameter.div_(len(parameter) ** 0.5)  # Its scores have no other scale.
            if name.endswith("ple.conv1d.weight"):  # It starts as zeros.
                parameter.normal_(std=0.3)
            if name.endswith("A_log"):
                parameter.sub_(4)  # As initialized, a head forgets its state within a token, which would hide it.
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    byte_tokenizer().save_pretrained(folder)
    return folder


def token_rows(count, seed=0, longest=30):
    """Rows of ragged lengths, each with a prompt that is not scored."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        ids = [draw.randrange(VOCABULARY) for _ in range(draw.randint(3, longest))]
        prompt = draw.randint(1, len(ids) - 1)
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return rows


def load_base(
    folder, quantization="nf4", double_quant=True, storage=torch.uint8, dtype=torch.float32, model_class=None
):
    options = {}
    if quantization == "int8":
        options["quantization_config"] = transformers.BitsAndBytesConfig(load_in_8bit=True)
    elif quantization != "none":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type=quantization,
            bnb_4bit_use_double_quant=double_quant,
            bnb_4bit_compute_dtype=dtype,
            bnb_4bit_quant_storage=storage,
        )
    model = (model_class or class_in(folder)).from_pretrained(
        folder,
        dtype=dtype,
        device_map="cpu",
        attn_implementation="eager",
        experts_implementation="eager",
        **options,
    )
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return model


def make_adapter(base, folder, **settings):
    """Saves an adapter whose B and magnitudes have moved from their start."""
    torch.manual_seed(1)
    config = {"r": 5, "lora_alpha": 8, "target_modules": "all-linear", "task_type": "CAUSAL_LM", **settings}
    model = peft.get_peft_model(base, peft.LoraConfig(**config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and "lora_A" not in name:
                parameter.add_(0.05 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return folder


def load_adapter(base, folder):
    return peft.PeftModel.from_pretrained(base, folder, is_trainable=True)


def logits(model, row):
    return model(input_ids=torch.tensor([row["input_ids"]])).logits[0].float()


def load_merged(folder):
    model, report = class_in(folder).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model


def assert_same_logits(model, expected, rows, tolerance):
    with torch.no_grad():
        for row in rows:
            torch.testing.assert_close(logits(model.eval(), row), logits(expected.eval(), row), atol=tolerance, rtol=0)


def mean_loss(model, rows):
    """Over all the rows' targets together."""
    labels = torch.cat([torch.tensor(row.get("labels", row["input_ids"])[1:]) for row in rows])
    return torch.nn.functional.cross_entropy(torch.cat([logits(model, row)[:-1] for row in rows]), labels)


def evaluate(model, rows):
    with torch.no_grad():
        return mean_loss(model.eval(), rows).item()


def train(
    model,
    batches,
    learning_rate,
    schedule="cosine",
    warmup=0,
    weight_decay=0.0,
    max_norm=1.0,
    ratio=None,
    loss_of=mean_loss,
    extra_loss=None,
):
    """Returns each step's loss, gradient norm and learning rate. `extra_loss` counts only for the gradient."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if ratio:
        optimizer = peft.optimizers.create_loraplus_optimizer(
            model, torch.optim.AdamW, lr=learning_rate, loraplus_lr_ratio=ratio, weight_decay=0.0
        )
    else:
        optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=weight_decay)
    name = "constant_with_warmup" if schedule == "constant" else schedule
    scheduler = transformers.get_scheduler(name, optimizer, warmup, len(batches))
    history = {"loss": [], "grad_norm": [], "learning_rate": []}
    for rows in batches:
        loss = loss_of(model.train(), rows)
        (loss + (extra_loss(model, rows) if extra_loss else 0)).backward()
        history["loss"].append(loss.item())
        history["grad_norm"].append(torch.nn.utils.clip_grad_norm_(parameters, max_norm).item())
        history["learning_rate"].append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return history
