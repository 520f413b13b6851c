"""Chat rows through the real command, against transformers' apply_chat_template."""

import hashlib
import json
import shutil

import huggingface_hub
import pytest
import python_stack
import transformers
from chat_cases import CASES, turns
from harness import Job, edit_json, edit_tensors

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def preview(job, overrides=None, **options):
    return json.loads(job.call("preview", overrides, ["--json", "--rows", "99"], **options).stdout)


def targets(tokenizer, row):
    return tokenizer.decode([label for label in row["labels"] if label != -100])


def test_rows_equal_apply_chat_template_without_any_weights(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    try:
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            shutil.copy(huggingface_hub.hf_hub_download(SMOLLM2, name), folder)
    except OSError as error:
        pytest.skip(f"cannot download {SMOLLM2}: {error}")
    # AutoTokenizer would drop SmolLM2's Digits step, which peftrun keeps.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    # Its template prints neither tools nor a message's `reasoning`.
    names = [name for name in CASES if "tools" not in CASES[name].get("variables", {}) and name != "reasoning"]
    rows = [
        {"messages": CASES[name]["messages"], "chat_template_kwargs": CASES[name].get("variables")} for name in names
    ]
    shown = preview(Job(tmp_path, folder, rows))
    assert (shown["examples"], shown["truncated"], shown["dropped"]) == (len(rows), 0, 0)
    for name, row in zip(names, shown["rows"], strict=True):
        arguments = {"conversation": CASES[name]["messages"], **CASES[name].get("variables", {})}
        assert row["text"] == tokenizer.apply_chat_template(**arguments, tokenize=False)
        assert row["input_ids"] == tokenizer.apply_chat_template(**arguments)["input_ids"]
    echoes = targets(tokenizer, shown["rows"][names.index("echoes")])
    assert echoes == "Yes.<|im_end|>" * 3


def test_preview_of_pairs_on_two_ranks(tiny_model, tmp_path):
    rows = [{"chosen": turns("q", answer), "rejected": turns("q", "no")} for answer in ("yes", "y" * 200, "sure")]
    job = Job(tmp_path, tiny_model, rows, {"train.objective": "dpo", "tokenizer.chat_template": "zephyr"})
    shown = preview(job, ranks=2)
    tokenizer = python_stack.byte_tokenizer()
    assert [targets(tokenizer, row["chosen"]) for row in shown["rows"]] == ["yes</s>", "sure</s>"]
    assert [targets(tokenizer, row["rejected"]) for row in shown["rows"]] == ["no</s>"] * 2
    assert (shown["examples"], shown["dropped"], sum(bar["examples"] for bar in shown["histogram"])) == (2, 1, 2)
    text = job.call("preview", flags=["--rows", "1"]).stdout
    assert "<|assistant|>\n⟦yes</s>⟧\n" in text and "sure" not in text
    assert not job.output.exists()


def test_the_template_goes_out_with_the_adapter_and_the_merge(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(model / "tokenizer_config.json", chat_template="{{ 'not this one' }}")
    rows = [{"messages": turns("q", "r", "s", f"t{i}")} for i in range(4)]
    settings = {"tokenizer.chat_template": "chatml", "tokenizer.eos_token": "<|im_end|>", "output.merged": True}
    job = Job(tmp_path, model, rows, settings)
    run = job.train({"train.warmup": 0})
    assert "warning" not in run.result.stderr
    assert run.column("target_tokens") == [4 * 5]
    expected = preview(job)["rows"][0]["input_ids"]
    for folder in (run.folder, run.folder / "merged"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        assert tokenizer.apply_chat_template(rows[0]["messages"])["input_ids"] == expected


def test_new_bos_eos_and_pad_tokens_reach_the_adapter_and_the_merge(tiny_model, tmp_path):
    roles = {"bos": "<go>", "eos": "<stop>", "pad": "<fill>"}
    settings = {f"tokenizer.{role}_token": token for role, token in roles.items()}
    run = Job(tmp_path, tiny_model, [{"text": "a"}], settings).train({"output.merged": True})
    merged = run.folder / "merged"
    configs = [kind.from_pretrained(merged) for kind in (transformers.AutoConfig, transformers.GenerationConfig)]
    for folder in (run.folder, merged):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        assert {role: getattr(tokenizer, f"{role}_token") for role in roles} == roles
        assert (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id) == (258, 259, 260)
    assert [(config.bos_token_id, config.pad_token_id) for config in configs] == [(258, 260)] * 2
    assert (configs[0].eos_token_id, configs[1].eos_token_id[0]) == (259, 259)


def test_a_run_from_before_the_pad_token_was_read_resumes(job):
    job.call("train", flags=["--stop-after", 1], code=75)
    assert "tokenizer.pad_token: unset there" in job.call("train", {"tokenizer.pad_token": "<s>"}, code=2).stderr
    sums = job.output / "checkpoints/step-1/SHA256SUMS"
    for path in job.output.rglob("peftrun.json"):
        record, before = json.loads(path.read_text()), hashlib.sha256(path.read_bytes()).hexdigest()
        del record["config"]["tokenizer"]["pad_token"]
        path.write_text(json.dumps(record))
        sums.write_text(sums.read_text().replace(before, hashlib.sha256(path.read_bytes()).hexdigest()))
    assert "resuming from" in job.call("train", {"tokenizer.pad_token": "<s>"}).stderr


def test_an_end_token_that_was_never_trained_and_a_template_that_prints_the_date(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    eos = python_stack.byte_tokenizer().eos_token_id
    edit_tensors(model / "model.safetensors", lambda tensors: tensors["model.embed_tokens.weight"][eos].zero_())
    template = "{{ strftime_now('%Y-%m-%d') }}{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    job = Job(tmp_path, model, [{"messages": turns("q", "r")}], {"tokenizer.chat_template": template})
    (warning,) = [line for line in job.call("train", env={"TZ": "AAA+12"}).stderr.splitlines() if "all zero" in line]
    assert "</s>" in warning and "modules_to_save" in warning
    # A day later, it is still the same run.
    assert "already finished" in job.call("train", env={"TZ": "BBB-12"}).stdout
    assert "all zero" not in job.train({"adapter.modules_to_save": ["embed_tokens"]}).result.stderr
