"""The launches of generation, recorded."""

import dataclasses
import itertools

import pytest
import python_stack as stack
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


@pytest.mark.parametrize("gpu", ["h100", "t4"])
def test_dora_decodes_from_packed_weights_also_in_float16_where_it_is_not_fused(tiny_model, tmp_path, gpu):
    base = stack.load_base(tiny_model)
    adapter = stack.make_adapter(base, tmp_path / "adapter", use_dora=True)
    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": [1] * 40}])
    arguments = ["distributed.device=cuda", "model.quantization=nf4", "--prompts", prompts, "--max-tokens", 3]
    peftrun("generate", adapter, *arguments, env=emulator(gpu, dry=True, trace=tmp_path))
    # Each of two decoding steps has four projections a block.
    assert len(read_trace(tmp_path).launches("multiply_few_rows")) >= 2 * 4 * base.config.num_hidden_layers
