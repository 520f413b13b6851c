"""Decodes a Llama greedily with llama.cpp in IQ4_NL, and prints when each step's tokens came, as JSON.

The first run leaves the GGUF file in the model's folder. PYTHONPATH needs the folder that llama_cpp.sh builds.
"""

import argparse
import ctypes
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np
from workbench import read_jsonl


def write_gguf(model: Path, path: Path) -> None:
    """In float32, with no tokenizer."""
    from safetensors.torch import load_file

    config = json.loads((model / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-6)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for part in sorted(model.glob("*.safetensors")):
        for name, weight in load_file(part).items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp rotates neighbours, and transformers a head's two halves.
                weight = weight.unflatten(0, (-1, 2, config["head_dim"] // 2)).transpose(1, 2).flatten(0, 2)
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized(model: Path) -> bytes:
    """As `llama-quantize IQ4_NL` does, which gives lm_head and a few other matrices more bits."""
    plain, packed = model / "float32.gguf", model / "iq4_nl.gguf"
    if not packed.exists():
        write_gguf(model, plain)
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = llama.LLAMA_FTYPE_MOSTLY_IQ4_NL
        if llama.llama_model_quantize(bytes(plain), bytes(packed), ctypes.byref(settings)) != 0:
            sys.exit(f"llama.cpp could not quantize {plain}")
        plain.unlink()
    return bytes(packed)


def decode(model: Any, prompts: list[list[int]], tokens: int, flash_attention: bool) -> list[float]:
    settings = llama.llama_context_default_params()
    settings.n_seq_max = len(prompts)
    settings.n_ctx = settings.n_batch = len(prompts) * (len(prompts[0]) + tokens)
    settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
    settings.flash_attn_type = int(flash_attention)
    context = llama.llama_init_from_model(model, settings)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    batch = llama.llama_batch_ext_init(context)
    arrivals, new_ids, cached = [], prompts, 0
    for _ in range(tokens):
        llama.llama_batch_ext_clear(batch)
        for sequence, ids in enumerate(new_ids):
            for position, token in enumerate(ids, cached):
                index = llama.llama_batch_ext_add_token(batch, sequence, token)
                llama.llama_batch_ext_set_pos(batch, index, ctypes.byref(llama.llama_pos(position)))
            llama.llama_batch_ext_set_output_logits(batch, index, True)
        if llama.llama_process(context, llama.LLAMA_PROCESS_TYPE_DECODE, batch) != 0:
            sys.exit("llama.cpp could not decode a batch")
        logits = np.ctypeslib.as_array(llama.llama_get_logits(context), (len(prompts), vocabulary))
        cached += len(new_ids[0])
        new_ids = logits.argmax(1, keepdims=True).tolist()
        arrivals.append(time.monotonic())
    llama.llama_batch_ext_free(batch)
    llama.llama_free(context)
    return arrivals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("prompts", type=Path, nargs="+", help="each file is one batch")
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--flash-attention", action="store_true")
    options = parser.parse_args()
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(quantized(options.model), llama.llama_model_default_params())
    if not model:
        sys.exit(f"llama.cpp could not load {options.model}")
    for path in options.prompts:
        prompts = [row["input_ids"] for row in read_jsonl(path)]
        print(json.dumps({"arrivals": decode(model, prompts, options.tokens, options.flash_attention)}), flush=True)


if __name__ == "__main__":
    main()
