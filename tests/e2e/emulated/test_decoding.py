"""The launches of generation, recorded."""

import dataclasses
import itertools

import pytest
from emulation import emulator, read_trace
from harness import peftrun, write_jsonl
from recording import RecordedJob, write_sparse_model
from workbench import SHAPES

TOKENS = 12


@pytest.mark.parametrize("name", ["llama-3.1-8b", "qwen3.5-0.8b"])
def test_a_tokens_launches_do_not_grow_with_the_batch(tiny_model, tmp_path, name):
    model = write_sparse_model(tmp_path / "model", dataclasses.replace(SHAPES[name], layers=4))

    def launches(prompts):
        """Of the prefill and of each later token. Half of the caches outgrow their first page on the way."""
        rows = [{"input_ids": [1] * (5 if i % 2 else 60 - i // 4)} for i in range(prompts)]
        arguments = [f"tokenizer.path={tiny_model}", "--prompts", write_jsonl(tmp_path / "prompts.jsonl", rows)]
        env = emulator(dry=True, trace=tmp_path)
        peftrun("generate", model, "distributed.device=cuda", *arguments, "--max-tokens", TOKENS, env=env)
        trace = read_trace(tmp_path)
        assert trace.launches("attend_pages")
        runs = itertools.groupby(trace.of("launch", "gemm", "host_wait"), lambda event: event["event"] == "host_wait")
        # The host waits once for a token, so each of the last runs is a whole pass.
        return [len(list(events)) for waits, events in runs if not waits][-TOKENS:]

    few, many = launches(2), launches(16)
    assert few[1:] == many[1:] == few[1:2] * (TOKENS - 1)
    assert many[0] <= few[0]


def test_a_block_with_lora_takes_few_launches(tmp_path):
    def launches(layers):
        (scratch := tmp_path / str(layers)).mkdir()
        job = RecordedJob(dataclasses.replace(SHAPES["llama-3.1-8b"], layers=layers), [70] * 3, "h100")
        return len(job.record_token(scratch).of("launch", "gemm"))

    one, two = launches(1), launches(2)
    assert two - one > 8
    assert one + 31 * (two - one) < 600
