"""peftrun generate against transformers' and PEFT's generate."""

import collections
import json
import re
import shutil
import subprocess

import families
import pytest
import python_stack as stack
import torch
import transformers
from adapter_variants import TRAINING, VARIANTS
from harness import DEVICE, Job, edit_json, edit_tensors, only_error, peftrun, write_jsonl
from terminal import run_in_terminal
from tokenizer_styles import STYLES

# Some start below longrope's short length and the windows, and pass them.
PROMPTS = [[7], list(range(40, 54)), list(range(100, 200, 4))]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant{{ mood }}: {% endif %}"
)


def run(model, *arguments, **options):
    return peftrun("generate", model, f"distributed.device={DEVICE}", "model.dtype=float32", *arguments, **options)


def results(model, *arguments, **options):
    return json.loads(run(model, *arguments, "--json", **options).stdout)["results"]


def generated(model, folder, prompts, *arguments, tokens=12, **options):
    file = write_jsonl(folder / "prompts.jsonl", [{"input_ids": ids} for ids in prompts])
    return [
        row["token_ids"] for row in results(model, *arguments, "--prompts", file, "--max-tokens", tokens, **options)
    ]


def greedy(model, prompts, tokens=12, stops=(257,)):
    settings = {"do_sample": False, "max_new_tokens": tokens, "eos_token_id": list(stops), "pad_token_id": 0}
    if hasattr(model.config, "time_step_limit"):
        settings["use_cache"] = False  # With a cache, transformers applies that limit only to the prompt.
    return [
        model.eval()
        .generate(input_ids=torch.tensor([ids]), attention_mask=torch.ones(1, len(ids), dtype=torch.long), **settings)[
            0, len(ids) :
        ]
        .tolist()
        for ids in prompts
    ]


@pytest.fixture
def model(tiny_model, tmp_path):
    """A copy that a test may edit."""
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(folder / "generation_config.json", eos_token_id=257)
    return folder


@pytest.mark.parametrize("family", families.FAMILIES)
def test_greedy_tokens_are_pefts_in_every_family(tmp_path, family):
    # A random model with tied embeddings only repeats its last token.
    model = families.make_model(tmp_path / "model", family, tie_word_embeddings=family == "gemma3")
    adapter = families.make_adapter(family, model, tmp_path / "adapter")
    expected = greedy(stack.load_adapter(stack.load_base(model, "none"), adapter), PROMPTS)
    assert len({token for ids in expected for token in ids}) > 2 * len(PROMPTS)
    ranks = 2 if family in {"gemma2", "qwen3_moe"} else 1
    assert generated(adapter, tmp_path, PROMPTS, "--base", model, ranks=ranks) == expected


@pytest.mark.parametrize(
    ("family", "settings"),
    [("gemma2", ["distributed.kernels=reference"]), ("gemma2", []), ("llama", ["train.micro_batch_tokens=15"])],
)
def test_a_long_text_outgrows_the_caches_first_page(tmp_path, family, settings):
    model = families.make_model(tmp_path / "model", family, tie_word_embeddings=False)
    expected = greedy(stack.load_base(model, "none"), PROMPTS[:2], 80)
    assert max(map(len, expected)) == 80
    assert generated(model, tmp_path, PROMPTS[:2], *settings, tokens=80) == expected


def test_recurrent_states_follow_their_sequences_as_the_batch_changes(tmp_path):
    model = families.make_model(tmp_path / "model", "qwen3_next", tie_word_embeddings=False)
    stops = [greedy(stack.load_base(model, "none"), PROMPTS[:1], 4)[0][-1], 257]
    edit_json(model / "generation_config.json", eos_token_id=stops)
    expected = greedy(stack.load_base(model, "none"), PROMPTS, stops=stops)
    assert len(expected[0]) + 4 < max(map(len, expected))
    # The prompts are prefilled in two micro-batches, and decoded in one.
    assert generated(model, tmp_path, PROMPTS, "train.micro_batch_tokens=25") == expected


def test_the_base_is_gathered_once_for_all_later_tokens_if_it_fits(model, tmp_path):
    file = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": ids} for ids in PROMPTS])

    def gathered_and_tokens(tokens, **env):
        result = run(model, "--prompts", file, "--max-tokens", tokens, "--json", ranks=2, env=env)
        number, unit = re.search(r"gathering ([\d.]+) ([KM])iB", result.stderr).groups()
        rows = json.loads(result.stdout)["results"]
        return float(number) * (1024 if unit == "M" else 1), [row["token_ids"] for row in rows]

    kept, kept_tokens = gathered_and_tokens(12)
    tight, tight_tokens = gathered_and_tokens(12, PEFTRUN_MEMORY="100MiB")
    assert kept_tokens == tight_tokens == greedy(stack.load_base(model, "none"), PROMPTS)
    assert kept == pytest.approx(tight * 2 / 12, rel=0.05)  # The prefill, and the first token after it.


@pytest.mark.parametrize(
    "name", ["dora on both embeddings", "saved head, norms and mlp, tied", "trained tokens, tied", "all biases"]
)
def test_adapters_of_embeddings_norms_and_biases(tmp_path, name):
    variant = VARIANTS[name]
    model, adapter = variant.make(tmp_path)
    prompts = [row["input_ids"] for row in variant.rows(2)]
    expected = greedy(stack.load_adapter(variant.load_base(model), adapter), prompts, stops=(2, 257))
    assert generated(adapter, tmp_path, prompts) == expected


def test_an_adapter_runs_on_the_quantization_that_it_records(model, tmp_path):
    job = Job(tmp_path, model, stack.token_rows(8), {**TRAINING, "adapter.type": "dora", "model.double_quant": False})
    adapter = job.train().folder
    on_nf4 = greedy(stack.load_adapter(stack.load_base(model, double_quant=False), adapter), PROMPTS)
    on_original = greedy(stack.load_adapter(stack.load_base(model, "none"), adapter), PROMPTS)
    assert on_nf4 != on_original
    assert generated(adapter, tmp_path, PROMPTS, "distributed.offload=weights", ranks=2) == on_nf4
    assert generated(adapter, tmp_path, PROMPTS, "model.quantization=none") == on_original

    (adapter / "peftrun.json").unlink()
    assert generated(adapter, tmp_path, PROMPTS) == on_original
    assert "runs on the original weights" in run(adapter, "--prompt", "a", "--max-tokens", 1).stderr
    model.rename(tmp_path / "moved")
    assert "--base" in only_error(run(adapter, "--prompt", "a", code=2))


def test_ssf_and_its_merge_agree_with_transformers(model, tmp_path):
    settings = {"adapter.type": "ssf", "adapter.targets": ".*", "output.merged": True, "model.quantization": "none"}
    adapter = Job(tmp_path, model, stack.token_rows(8), {**TRAINING, **settings}).train().folder
    expected = greedy(stack.load_merged(adapter / "merged"), PROMPTS)
    assert generated(adapter, tmp_path, PROMPTS) == expected
    assert generated(adapter / "merged", tmp_path, PROMPTS) == expected


def test_chat_prompts_take_the_template_and_its_recorded_arguments(model, tmp_path):
    settings = {"tokenizer.chat_template": TEMPLATE, "tokenizer.template_args": {"mood": "!"}}
    adapter = Job(tmp_path, model, stack.token_rows(4), {**settings, "model.quantization": "none"}).train().folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(adapter)
    reference = stack.load_adapter(stack.load_base(model, "none"), adapter)

    def answer(*turns):
        messages = [{"role": role, "content": content} for role, content in turns]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, mood="!")["input_ids"]
        return greedy(reference, [ids])[0]

    rows = [
        {"prompt": "Café?", "completion": "unused"},
        {"instruction": "Add", "input": "1 2", "system": "Own"},
        {"conversations": [{"from": role, "value": role} for role in ["human", "gpt", "human", "gpt"]]},
    ]
    file = write_jsonl(tmp_path / "rows.jsonl", rows)
    assert [row["token_ids"] for row in results(adapter, "--prompts", file, "--system", "Be", "--max-tokens", 12)] == [
        answer(("system", "Be"), ("user", "Café?")),
        answer(("system", "Own"), ("user", "Add\n\n1 2")),
        answer(("system", "Be"), ("user", "human"), ("assistant", "gpt"), ("user", "human")),
    ]
    raw = results(adapter, "--prompt", "Café?", "--raw", "--max-tokens", 12)
    assert [row["token_ids"] for row in raw] == greedy(reference, [tokenizer("Café?")["input_ids"]])


def test_a_prompt_gets_the_empty_system_message_that_training_rows_got(model, tmp_path):
    settings = {"tokenizer.chat_template": "{% set unused = 'system' %}" + TEMPLATE, "data.empty_system": True}
    adapter = Job(tmp_path, model, stack.token_rows(4), settings).train().folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(adapter)
    for flags, system in [([], ""), (["--system", "Be brief"], "Be brief")]:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert results(adapter, "--prompt", "Hi", "--max-tokens", 1, *flags)[0]["prompt_tokens"] == len(ids)


def test_the_generation_config_gives_stop_tokens_and_a_penalty(model, tmp_path):
    edit_json(model / "generation_config.json", repetition_penalty=3.0)
    free = greedy(stack.load_base(model, "none"), PROMPTS, 30)
    stops = [free[0][20], free[2][3], 257]
    edit_json(model / "generation_config.json", eos_token_id=stops)
    expected = greedy(stack.load_base(model, "none"), PROMPTS, 30, stops)
    assert generated(model, tmp_path, PROMPTS, tokens=30) == expected != free
    assert generated(model, tmp_path, PROMPTS, "--repetition-penalty", 1, tokens=30) != expected

    edit_json(model / "generation_config.json", no_repeat_ngram_size=3, num_beams=1)
    assert "does not apply no_repeat_ngram_size, so" in run(model, "--prompt", "a", "--max-tokens", 1).stderr


def test_the_templates_end_of_turn_stops_an_answer(model):
    tokenizer = stack.byte_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|end|>"]})
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(model)
    end = tokenizer.convert_tokens_to_ids("<|end|>")
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], add_generation_prompt=True)["input_ids"]
    first = greedy(stack.load_base(model, "none"), [prompt], 1)[0][0]

    def favour_the_end(tensors):
        tensors["lm_head.weight"][end] = 2 * tensors["lm_head.weight"][first]

    edit_tensors(model / "model.safetensors", favour_the_end)
    expected = {"text": "", "token_ids": [end], "prompt_tokens": len(prompt), "finish_reason": "stop"}
    assert results(model, "--prompt", "Hi") == [expected]


def test_samples_follow_transformers_distribution(model, tmp_path):
    draws = 1000
    edit_json(model / "generation_config.json", do_sample=True, top_k=12)
    with torch.no_grad():
        scores = stack.logits(stack.load_base(model, "none"), {"input_ids": [7]})[-1:]
    for warper in [
        transformers.TemperatureLogitsWarper(0.4),
        transformers.TopKLogitsWarper(12),
        transformers.TopPLogitsWarper(0.8),
    ]:
        scores = warper(None, scores)
    expected = {token: draws * share for token, share in enumerate(scores.softmax(1)[0].tolist()) if share > 0}
    assert 2 < len(expected) < 12
    rows = generated(model, tmp_path, [[7]] * draws, "--temperature", 0.4, "--top-p", 0.8, tokens=1)
    counts = collections.Counter(ids[0] for ids in rows)
    assert counts.keys() == expected.keys()
    assert all(abs(counts[token] - mean) < 4 * mean**0.5 for token, mean in expected.items())


def test_a_sample_follows_the_seed_and_not_the_ranks(model, tmp_path):
    (tmp_path / "prompts.txt").write_text("".join(f"Well, number {i % 35}\n" for i in range(70)))  # Three batches.
    arguments = ["--prompts", tmp_path / "prompts.txt", "--temperature", 1, "--max-tokens", 5]
    rows = results(model, *arguments)
    assert len({tuple(row["token_ids"]) for row in rows}) == 70
    # The pipe's reader turns a carriage return into a newline.
    printed = "".join(row["text"] + "\n" for row in rows).replace("\r\n", "\n").replace("\r", "\n")
    launched = run(model, *arguments, ranks=2)
    assert launched.stdout == printed
    shown = run_in_terminal(["peftrun", "generate", model, *arguments], 80, stderr=subprocess.DEVNULL)
    assert "\x06" in printed
    assert "\x06" not in shown
    assert r"\x06" in shown
    # mpirun would move an unfinished line of the text to a later line of the log.
    assert launched.stderr.endswith("sampling with train.seed=42 at temperature 1\n")
    assert results(model, "train.seed=1", *arguments) != rows


@pytest.mark.parametrize("style", ["llama3", "llama2"])
def test_streamed_text_keeps_its_first_space_and_whole_characters(tmp_path, style):
    model = stack.make_model(tmp_path / "model", vocab_size=1000)
    folder = tmp_path / "tokenizer"
    folder.mkdir()
    STYLES[style].save(folder)
    text = " apples↯🦀!"  # Only byte tokens spell the two signs.
    ids = transformers.AutoTokenizer.from_pretrained(folder)("the" + text, add_special_tokens=False)["input_ids"]
    assert len(set(ids)) == len(ids) >= 9

    def recite(tensors):
        """The blocks add nothing, and the head gives each token's successor."""
        for name, tensor in tensors.items():
            if "o_proj" in name or "down_proj" in name or "lm_head" in name:
                tensor.zero_()
        tensors["model.norm.weight"].fill_(1)
        tensors["lm_head.weight"][[*ids[1:], 2]] = tensors["model.embed_tokens.weight"][ids]

    edit_tensors(model / "model.safetensors", recite)
    arguments = [f"tokenizer.path={folder}", "--prompt", "the"]
    assert run(model, *arguments).stdout == text + "\n"
    cut = run(model, *arguments, "--max-tokens", len(ids) - 3).stdout
    assert cut.rstrip("\n\ufffd") == " apples↯" != cut.rstrip("\n")


def test_learned_positions_bound_prompt_and_text(tmp_path):
    model = families.make_model(tmp_path / "model", "gpt2", tie_word_embeddings=False)
    prompt = list(range(125))
    assert generated(model, tmp_path, [prompt]) == greedy(stack.load_base(model, "none"), [prompt], 4)
    assert "only 128 positions" in only_error(run(model, "--prompt", "a" * 129, code=2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--prompt"),
        (["--prompt", "a", "--temperature", "nan"], "'nan' is not a number from 0"),
        (["--prompt", "a", "--top-p", "0.5"], "--temperature above 0"),
        (["adapter.rank=4", "--prompt", "a"], "adapter.rank: it has no effect on generate"),
        (["tokenizer.eos_token=<new>", "--prompt", "a"], "add the token <new>"),
        (["--prompt", "a", "--system", "b"], "no chat template"),
        (["--prompt", "caf\udce9"], "not UTF-8"),
    ],
)
def test_a_bad_request_is_refused(tiny_model, arguments, message):
    result = run(tiny_model, *arguments, code=2)
    assert message in only_error(result)
    assert result.stdout == ""


def test_a_bad_row_is_named_and_its_field_can_be_mapped(tiny_model, tmp_path):
    file = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "a", "ask": "abc"}, {"ask": "ab"}])
    assert "rows.jsonl:2: the row has 'ask'" in only_error(run(tiny_model, "--prompts", file, code=2))
    rows = results(tiny_model, "data.columns.prompt=ask", "--prompts", file, "--max-tokens", 1)
    assert [row["prompt_tokens"] for row in rows] == [3, 2]
