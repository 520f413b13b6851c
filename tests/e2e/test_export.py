"""peftrun export, against the real llama.cpp. PEFTRUN_TEST_ALL_EXPORTS=1 takes every family and tokenizer."""

import json
import math
import os
import re
import shutil
import subprocess

import families
import llama_server
import pytest
import python_stack as stack
import tokenizer_styles as styles
import torch
import transformers
from harness import (
    DEVICE,
    ROOT,
    Job,
    edit_json,
    edit_tensors,
    finish,
    hub_environment,
    only_error,
    peftrun,
    start,
    write_jsonl,
)
from mock_hub import MockHub
from safetensors.torch import load_file

IS_WIDE = bool(os.environ.get("PEFTRUN_TEST_ALL_EXPORTS"))
EXPORTED = re.findall(r'^    \{"(\w+)", "', (ROOT / "lib/export/architectures.cpp").read_text(), re.MULTILINE)
PROMPTS = [[7], list(range(40, 54)), list(range(100, 200, 4))]
TOKENS = 12

# What the tiny models must give up, since llama.cpp has no equal of it, and the RoPE of the published models.
NO_WINDOW = {"sliding_window": None}
GEMMA = {"query_pre_attn_scalar": 14}
DELTA_NET = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "mlp_only_layers": []}
ANY_STEP = {"time_step_limit": (0.0, math.inf)}
MAMBA = {**ANY_STEP, "mamba_d_state": 4, "mamba_proj_bias": False}
NEMOTRON_H = {**ANY_STEP, "ssm_state_size": 4, "use_bias": False, "mlp_bias": False, "moe_latent_size": None}
LLAMA3 = {**families.YARN, "rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0}
YARN = {"rope_parameters": families.YARN}
LLAMA4 = {"attention_chunk_size": 8192, "floor_scale": 8192, "attn_scale": 0.1, "attention_bias": False}
LLAMA4 |= {"num_hidden_layers": 5, "no_rope_layer_interval": 4, "moe_layers": [1, 3], "rope_parameters": LLAMA3}
LATENT = {"rms_norm_eps": 1e-6, "attention_bias": False, "rope_interleave": True}
LATENT_YARN = {**families.YARN, "mscale": 0.7, "mscale_all_dim": 0.7}
SETTINGS = {
    "afmoe": {"global_attn_every_n_layers": 4, "num_hidden_layers": 5, "attention_bias": False},
    "cohere2": {"tie_word_embeddings": True},
    "deepseek_v3": {**LATENT, "rope_parameters": LATENT_YARN},
    "ernie4_5": {"use_bias": False},
    "falcon_h1": {**MAMBA, "attention_bias": False, "mlp_bias": False, "projectors_bias": False},
    "gemma": {"tie_word_embeddings": True},
    "gemma2": {**GEMMA, "tie_word_embeddings": True},
    "gemma3": GEMMA,
    "gemma3_text": GEMMA,
    "gemma4": {"num_kv_shared_layers": 4},
    "gemma4_unified_text": {"num_kv_shared_layers": 4},
    "glm4_moe_lite": {**LATENT, "mlp_layer_types": None},
    "gpt2": {"scale_attn_by_inverse_layer_idx": False},
    "gpt_oss": {"swiglu_limit": 7.0, "rope_parameters": {**families.YARN, "truncate": True}},
    "granite": {"attention_bias": True, "mlp_bias": True},
    "granitemoehybrid": MAMBA,
    "lfm2": {"conv_bias": False},
    "lfm2_moe": {"routed_scaling_factor": 1.0},
    "llama": {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True},
    "llama4": LLAMA4,
    "llama4_text": LLAMA4,
    "ministral": {"sliding_window": 128},
    "mistral": NO_WINDOW,
    "mistral4": {**LATENT, "rope_parameters": {**LATENT_YARN, "llama_4_scaling_beta": 0.4}},
    "mixtral": NO_WINDOW,
    "nemotron": {"hidden_size": 48},
    "nemotron_h": {**NEMOTRON_H, "layers_block_type": ["linear_attention", "moe", "full_attention", "moe"]},
    "olmo3": {
        "rope_parameters": {
            families.FULL: families.YARN,
            families.SLIDING: {"rope_type": "default", "rope_theta": 50.0},
        }
    },
    "phi": {"qk_layernorm": False},
    # llama.cpp takes the long factors by the size of its context, and peftrun by the text's length.
    "phi3": {**NO_WINDOW, "original_max_position_embeddings": 256, "max_position_embeddings": 1024},
    "qwen2": {"use_sliding_window": False},
    "qwen2_moe": {"use_sliding_window": False, "mlp_only_layers": []},
    "qwen3": {"use_sliding_window": False, **YARN},
    "qwen3_5": DELTA_NET,
    "qwen3_5_moe": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET,
    "qwen3_5_text": DELTA_NET,
    "qwen3_moe": {"use_sliding_window": False, "mlp_only_layers": [], "norm_topk_prob": True},
    "qwen3_next": DELTA_NET,
    "smollm3": {"use_sliding_window": False, "no_rope_layer_interval": 4, "num_hidden_layers": 5},
}


# Where llama.cpp takes no LoRA.
NO_LORA = {"gemma4": ".*per_layer_model_projection", "glm4": ".*(o|down)_proj", "glm4_moe": ".*(o|down)_proj"}
NO_LORA |= dict.fromkeys(["deepseek_v3", "glm4_moe_lite", "mistral4"], r".*self_attn\.(q|kv)_\w+")


def some(cases, usual):
    return cases if IS_WIDE else usual


def export(model, file, *flags, **options):
    peftrun("export", model, "--output", file, *flags, **options)
    return file


def refusal(model, folder, *flags):
    message = only_error(peftrun("export", model, "--output", folder / "out/x.gguf", *flags, code=2))
    assert not (folder / "out").exists()
    return message


def generate(model, *arguments):
    settings = [f"distributed.device={DEVICE}", "model.dtype=float32", "--max-tokens", TOKENS, "--json"]
    return json.loads(peftrun("generate", model, *settings, *arguments).stdout)["results"]


def generated(model, folder, *arguments):
    file = write_jsonl(folder / "prompts.jsonl", [{"input_ids": ids} for ids in PROMPTS])
    return [row["token_ids"] for row in generate(model, "--prompts", file, *arguments)]


def served(file, *options):
    with llama_server.serve(file, *options) as server:
        return [server.greedy(prompt, TOKENS) for prompt in PROMPTS]


def with_words_for_bytes(model):
    """llama-server fails on an answer that is not UTF-8, as a random model's bytes are not."""
    document = json.loads((model / "tokenizer.json").read_text())
    document["model"]["vocab"] = {f"w{i}": i for i in range(256)}
    (model / "tokenizer.json").write_text(json.dumps(document))
    return model


def lora_for(family, model, folder):
    if family == "glm4_moe":
        return families.make_expert_adapter(model, folder, left_out=NO_LORA[family])
    if families.has_experts(family) and family not in NO_LORA:
        return families.make_adapter(family, model, folder)
    left_out = f"{families.out_of_reach(family)}|{NO_LORA.get(family, '')}"
    return stack.make_adapter(stack.load_base(model, "none"), folder, exclude_modules=left_out)


@pytest.mark.parametrize("family", some(EXPORTED, ["llama", "qwen3_5_moe_text"]))
def test_llama_cpp_gives_generates_tokens_merged_and_as_a_lora(tmp_path, family):
    # A random model with tied embeddings mostly repeats its last token.
    model = families.make_model(
        tmp_path / "model", family, **{"tie_word_embeddings": False, **SETTINGS.get(family, {})}
    )
    adapter = lora_for(family, with_words_for_bytes(model), tmp_path / "adapter")
    expected = generated(adapter, tmp_path, "--base", model)
    base = export(model, tmp_path / "base.gguf", "--type", "f32")
    assert served(base) != expected
    assert served(export(adapter, tmp_path / "merged.gguf", "--type", "f32", "--base", model)) == expected
    lora = export(adapter, tmp_path / "lora.gguf", "--adapter-only", "--base", model)
    assert served(base, "--lora", lora) == expected


MAMBA_FORMS = {
    "tied": ("falcon_h1", {"tie_word_embeddings": True, "mamba_rms_norm": False, "embedding_multiplier": 0.3}),
    "dense": ("granitemoehybrid", {"num_local_experts": 0, "position_embedding_type": "nope"}),
    "latent": ("nemotron_h", {"moe_latent_size": 18}),
    "mlp": ("nemotron_h", {"layers_block_type": ["linear_attention", "mlp", "full_attention", "mlp"]}),
}


@pytest.mark.parametrize("form", some(MAMBA_FORMS, ["mlp"]))
def test_llama_cpp_runs_the_other_forms_of_the_families_with_mamba(tmp_path, form):
    family, changes = MAMBA_FORMS[form]
    model = with_words_for_bytes(families.make_model(tmp_path / "model", family, **{**SETTINGS[family], **changes}))
    expected = generated(model, tmp_path)
    assert len({token for answer in expected for token in answer}) > 2 * len(PROMPTS)
    assert served(export(model, tmp_path / "model.gguf", "--type", "f32")) == expected


def test_a_lora_keeps_each_modules_scale_and_reaches_the_embedding_and_head(tiny_model, tmp_path):
    model = with_words_for_bytes(shutil.copytree(tiny_model, tmp_path / "model"))
    adapter = stack.make_adapter(
        stack.load_base(model, "none"),
        tmp_path / "adapter",
        target_modules=["embed_tokens", "q_proj", "up_proj", "lm_head"],
        use_rslora=True,
        rank_pattern={"q_proj": 3},
        alpha_pattern={"up_proj": 20},
    )
    lora = export(adapter, tmp_path / "lora.gguf", "--adapter-only")
    base = export(model, tmp_path / "lora-base.gguf", "--type", "f32")
    assert served(base, "--lora", lora) == generated(adapter, tmp_path)
    assert (tmp_path / "lora.Modelfile").read_text().startswith('FROM "./lora-base.gguf"\nADAPTER "./lora.gguf"\n')


def test_terms_that_cancel_as_pissas_do_survive_rounding(tiny_model, tmp_path):
    model = with_words_for_bytes(shutil.copytree(tiny_model, tmp_path / "model"))
    adapter = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "adapter", r=4)
    expected = generated(adapter, tmp_path)

    def skew(tensors):
        """BA stays, as (B M)(M⁻¹ A)."""
        mix = torch.eye(4) + torch.diag(torch.tensor([300.0, 0, 300]), 1)
        for name, tensor in tensors.items():
            tensors[name] = (tensor @ mix if "lora_B" in name else mix.inverse() @ tensor).contiguous()

    edit_tensors(adapter / "adapter_model.safetensors", skew)
    lora = export(adapter, tmp_path / "lora.gguf", "--adapter-only", "--type", "f16")
    assert served(export(model, tmp_path / "base.gguf", "--type", "f32"), "--lora", lora) == expected


@pytest.mark.parametrize("family", some(list(NO_LORA), ["glm4"]))
def test_a_lora_that_llama_cpp_would_skip_or_abort_on_is_refused(tmp_path, family):
    model = families.make_model(tmp_path / "model", family, **SETTINGS.get(family, {}))
    adapter = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "adapter", exclude_modules=families.TOWERS)
    assert re.search(f"since it changes {NO_LORA[family]};", refusal(adapter, tmp_path, "--adapter-only"))


TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}{{ mood }}: {{ m.content }}<|stop|>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant{{ mood }}: {% endif %}"
)


def test_a_trained_qdora_chats_and_stops_in_llama_cpp_as_in_generate(tiny_model, tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    question = [{"role": "user", "content": "Hi"}]
    settings = {
        "model.quantization": "nf4",
        "adapter.type": "dora",
        "tokenizer.chat_template": tmp_path / "chat.jinja",
        "tokenizer.add_tokens": [*(f"<|spare {i}|>" for i in range(50)), "<|stop|>"],
        "tokenizer.template_args": {"mood": ' "{{é}}"'},
        "train.learning_rate": 0.02,
        "train.epochs": 30,
    }
    rows = [{"messages": [*question, {"role": "assistant", "content": "ok"}]}]
    adapter = Job(tmp_path, tiny_model, rows, settings).train().folder
    [expected] = generate(adapter, "--prompt", "Hi")
    assert expected["text"] == "ok" and expected["token_ids"][-1] >= stack.VOCABULARY

    file = export(adapter, tmp_path / "chat.gguf", "--type", "f32", "--onto", "quantized")
    with llama_server.serve(file) as server:
        prompt = server.chat_prompt(question)
        assert prompt == '<s>user "{{é}}": Hi<|stop|>\nassistant "{{é}}": '
        assert len(server.tokenize(prompt)) == expected["prompt_tokens"]
        assert server.greedy(prompt, TOKENS) == expected["token_ids"]
    modelfile = (tmp_path / "chat.Modelfile").read_text()
    assert 'PARAMETER stop "<|stop|>"\n' in modelfile
    assert r'{{ else }}{{ "<s>user \x22\x7b\x7b\xc3\xa9}}\x22: " }}{{ end }}' in modelfile
    assert "leave out --adapter-only" in refusal(adapter, tmp_path, "--adapter-only")


def test_an_adapter_that_was_trained_without_a_template_is_prompted_without_one(chat_model, tmp_path):
    adapter = Job(tmp_path, chat_model, [{"text": "some words"}]).train().folder
    with llama_server.serve(export(adapter, tmp_path / "x.gguf")) as server:
        assert server.chat_prompt([{"role": "user", "content": "some"}]) == "some"
    assert 'TEMPLATE """{{ .Prompt }}"""' in (tmp_path / "x.Modelfile").read_text()


def test_a_lora_from_the_hub_gets_its_bases_stop_tokens_without_its_weights(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(model / "generation_config.json", eos_token_id=256)
    adapter = stack.make_adapter(stack.load_base(model, "none"), tmp_path / "adapter")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="org/base")
    with MockHub() as hub:
        hub.publish_folder("org/base", model)
        hub.publish_folder("org/lora", adapter)
        export("org/lora", tmp_path / "x.gguf", "--adapter-only", env=hub_environment(hub, tmp_path))
    assert [file.name for file in (tmp_path / "home").rglob("*.safetensors")] == ["adapter_model.safetensors"]
    assert re.findall('stop "(.*)"', (tmp_path / "x.Modelfile").read_text()) == ["</s>", "<s>"]


def as_from_sentencepiece(document):
    """A converted SentencePiece model has a merge for each way to cut a token in two."""
    vocabulary = document["model"]["vocab"]
    made = dict.fromkeys("".join(pair) for pair in document["model"]["merges"])
    cuts = [[token[:i], token[i:]] for token in made for i in range(1, len(token))]
    document["model"]["merges"] = [cut for cut in cuts if all(half in vocabulary for half in cut)]


def splitting(expression, **options):
    return styles.byte_level(styles.isolate(expression), **options)


ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
PHI3_TOKENS = [styles.special(text, rstrip=True) for text in ["<|user|>", "<|end|>", "</s>"]]
TOKENIZERS = {
    **{name: styles.STYLES[name] for name in ["gpt2", "gpt_neox", "llama3", "qwen", "mistral_tekken"]},
    "smollm2": styles.byte_level(styles.pre.Digits(individual_digits=True), use_regex=True),
    "olmo2": styles.byte_level(styles.pre.Split(styles.Regex(styles.LLAMA3_WORDS), "removed", invert=True)),
    "qwen3_5": splitting(styles.LLAMA3_WORDS, settings={"tokenizer_class": "Qwen3_5Tokenizer"}),
    "gpt_oss": splitting(
        styles.TEKKEN_WORDS.replace(r"\p{M}]+|", rf"\p{{M}}]+{ENDINGS}?|")
        .replace(r"\p{M}]*|", rf"\p{{M}}]*{ENDINGS}?|")
        .replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    ),
    "seed_oss": splitting(styles.LLAMA3_WORDS.replace("{1,3}", "{1}").replace(r"]+[\r\n]*", r"\r\n]+")),
    "llama2": styles.sentencepiece(edit=as_from_sentencepiece),
    "phi3": styles.sentencepiece(edit=as_from_sentencepiece, added=[styles.special("<|endoftext|>"), *PHI3_TOKENS]),
    "mistral": styles.sentencepiece(
        edit=as_from_sentencepiece,
        normalizer=None,
        pre_tokenizer=styles.pre.Metaspace(prepend_scheme="first", split=False),
    ),
    "gemma": styles.Style(**{**vars(styles.STYLES["gemma"]), "edit": as_from_sentencepiece}),
}
TEXTS = [
    "The apples costs $5, and then 1,000,000 or 3.14 in 2024!",
    "it's  there\n\n\tsnake_case camelCase x=y+1;    we'll \r\nI'd...",
    "café İstanbul straße привет 日本語 こんにちは。 한국어 ٣٤ ½ 😀👩\u200d💻 \U0010ffff\x04\xa0<0x41> <|en",
]
WITH_ADDED_TOKENS = ["<s>the<|user|> a\n<|end|>\n of</s>", "  the end  "]


def with_tokenizer(model, style, folder):
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("tokenizer*"))
    config = (folder / "config.json").read_text()
    style.save(folder)
    (folder / "config.json").write_text(config)
    return folder


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Its rows are whole blocks of each type, but for the MLP's, which hold no K-quant's."""
    sizes = {"vocab_size": 1000, "hidden_size": 256, "intermediate_size": 96, "num_hidden_layers": 2}
    return stack.make_model(tmp_path_factory.mktemp("wide"), **sizes, initializer_range=0.05)


@pytest.mark.parametrize("name", some(list(TOKENIZERS), ["llama3", "llama2"]))
def test_llama_cpp_reads_awkward_text_as_the_same_tokens(wide_model, tmp_path, name):
    model = with_tokenizer(wide_model, TOKENIZERS[name], tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    # Mistral's marks a space only at a text's start, which llama.cpp cannot.
    texts = TEXTS + ([] if name == "mistral" else WITH_ADDED_TOKENS)
    with llama_server.serve(export(model, tmp_path / "x.gguf")) as server:
        assert [server.tokenize(text) for text in texts] == [tokenizer.encode(text) for text in texts]


@pytest.fixture(scope="module")
def wide_gguf(wide_model, tmp_path_factory):
    return export(wide_model, tmp_path_factory.mktemp("gguf") / "f32.gguf", "--type", "f32")


TYPES = ["f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q5_0", "q4_k_m", "q4_0"]


@pytest.mark.parametrize("name", some(TYPES, ["bf16", "q8_0", "q4_k_m"]))
def test_each_type_has_the_tensors_that_llama_quantize_makes(wide_model, wide_gguf, tmp_path, name):
    def digests(file):
        lines = subprocess.check_output([llama_server.programs() / "llama-gguf-hash", "--sha1", file], text=True)
        return {line.split(":")[-1]: line.split()[1] for line in lines.splitlines() if ".gguf:" in line}

    command = [llama_server.programs() / "llama-quantize", wide_gguf, tmp_path / "theirs.gguf", name, "1"]
    subprocess.run(command, check=True, capture_output=True)
    ours = digests(export(wide_model, tmp_path / "ours.gguf", "--type", name.upper()))
    assert len(ours) == 21 and ours == digests(tmp_path / "theirs.gguf")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "muse_glimmer_text"}, "muse_glimmer"),
        ({"model_type": "qwen4_text"}, "qwen4_text"),
        ({"model_type": "mistral", "sliding_window": 5}, "does not run a sliding_window of 5"),
        ({"model_type": "beam", "rope_parameters": None}, "a model of type beam"),
        ({"model_type": "llama4_text", "attention_chunk_size": 64}, "attention_chunk_size"),
        ({"model_type": "olmo_hybrid"}, "a model of type olmo_hybrid"),
        ({"hidden_act": "gelu"}, "another activation"),
        ({"model_type": "qwen3", "attention_bias": True}, "a bias in model.layers.0.self_attn.q_proj"),
        ({"model_type": "qwen2", "rope_parameters": LLAMA3}, "the rope_type llama3"),
        ({"model_type": "qwen3_moe", "norm_topk_prob": False}, "norm_topk_prob"),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused_from_the_config_alone(tiny_model, tmp_path, changes, named):
    config = {**json.loads((tiny_model / "config.json").read_text()), **changes}
    if changes.get("model_type") == "muse_glimmer_text":
        config = families.tiny_config("muse_glimmer").to_dict()
    (tmp_path / "config.json").write_text(json.dumps(config))
    message = refusal(tmp_path, tmp_path)
    assert named in message and "cannot be exported to GGUF" in message


def test_a_sliding_window_that_llama_cpp_lacks_becomes_the_context_length(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(model / "config.json", model_type="mistral", sliding_window=2047, max_position_embeddings=4096)
    assert "2047 tokens, not 4096" in peftrun("export", model, "--output", tmp_path / "x.gguf").stderr
    with llama_server.serve(tmp_path / "x.gguf") as server:
        assert server.call("/v1/models")["data"][0]["meta"]["n_ctx_train"] == 2047


def test_a_tokenizer_that_llama_cpp_lacks_is_refused_without_the_weights(tiny_model, tmp_path):
    model = with_tokenizer(tiny_model, splitting(r"\p{L}{1,4}"), tmp_path / "model")
    (model / "model.safetensors").unlink()
    message = refusal(model, tmp_path)
    assert "pre_tokenizer: llama.cpp has no tokenizer with this step" in message and "{1,4}" in message


def test_no_file_is_replaced_unasked_or_left_half_written(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    folder = tmp_path / "new"
    file = export(model, folder / "a b.gguf")
    written = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert written.keys() == {"a b.gguf", "a b.Modelfile"}
    assert "--overwrite" in only_error(peftrun("export", model, "--output", file, code=2))
    export(model, file, "--overwrite", ranks=2)

    command = ["bash", "-c", 'ulimit -f 20; exec peftrun export "$0" --output "$1" --overwrite', model, file]
    result = finish(start(command))
    assert result.returncode == 1 and "a b.gguf" in only_error(result)
    edit_tensors(model / "model.safetensors", lambda tensors: tensors["lm_head.weight"][5].fill_(torch.nan))
    assert "NaN" in only_error(peftrun("export", model, "--output", file, "--overwrite", code=2))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == written


def test_a_disk_that_is_too_small_is_found_before_the_work(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    width = shutil.disk_usage(tmp_path).free // 1000  # Each adds 1,440 bytes to the nine MLP weights.
    if width >= 2**31:
        pytest.skip("the disk holds the widest model that a config can describe")
    edit_json(model / "config.json", intermediate_size=width)
    header, end = {}, 0
    for name, tensor in load_file(model / "model.safetensors").items():
        shape = [width if size == stack.TINY["intermediate_size"] else size for size in tensor.shape]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [end, end := end + 4 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with (model / "model.safetensors").open("wb") as sparse:
        sparse.write(len(text).to_bytes(8, "little") + text)
        sparse.truncate(sparse.tell() + end)
    message = refusal(model, tmp_path, "--type", "f32")
    (model / "model.safetensors").unlink()
    assert "but its disk has" in message


def test_options_that_do_not_apply_are_refused(tiny_model, tmp_path):
    assert "use one of f32, f16" in refusal(tiny_model, tmp_path, "--type", "q3")
    assert "--adapter-only is for an adapter" in refusal(tiny_model, tmp_path, "--adapter-only")
    assert "ends in .gguf" in only_error(peftrun("export", tiny_model, "--output", tmp_path, code=2))
