"""configs/schema.json, by Python's jsonschema. tests/unit/config checks that the file is current."""

import json

import jsonschema
import pytest
import yaml
from harness import ROOT, peftrun

SCHEMA = json.loads((ROOT / "configs" / "schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
MINIMAL = "model: {path: m}\ndata: {train: t.jsonl}\n"


def test_it_is_a_schema_that_admits_its_own_defaults():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    defaults = {
        section: {name: setting.get("default") for name, setting in content["properties"].items()}
        for section, content in SCHEMA["properties"].items()
    }
    defaults["model"]["path"] = defaults["data"]["train"] = "x"
    VALIDATOR.validate(defaults)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_are_valid(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


def test_other_spellings_and_the_printed_form_are_valid(tmp_path):
    config = tmp_path / "job.yaml"
    config.write_text(
        "model: {path: m, revision: 1.0, double_quant: 'no', base_adapters: a}\n"
        "data: {train: [a, {path: b, fraction: 20%, split: , compose: {text: '{{ x }}'}}], max_length: none,\n"
        "  eval: {path: c, shard: {index: 1, count: 2}, sample_by: document}}\n"
        "train: {learning_rate: 2e-4, warmup: 10, eval_every: 0.5epoch, router_aux_loss: auto}\n"
        "distributed: {timeout: 1h30m, shard_over: 4}\n"
        "dpo:\n"
    )
    VALIDATOR.validate(yaml.safe_load(config.read_text()))
    VALIDATOR.validate(yaml.safe_load(peftrun("show-config", config).stdout))


@pytest.mark.parametrize(
    "text",
    [
        "model: {path: m}",
        "model: {path: }\ndata: {train: t}",
        "model: {path: m, quantization: gptq}\ndata: {train: t}",
        "model: {path: m}\ndata: {train: {split: test}}",
        "model: {path: m}\ndata: {train: [{path: t, name: x}]}",
        "model: {path: m}\ndata: {train: t, columns: {question: prompt}}",
        "model: {path: m}\ndata: {train: {path: t, shard: {index: 1}}}",
        "model: {path: m}\ndata: {train: {path: t, sample_by: page}}",
        MINIMAL + "trainer: {}",
        MINIMAL + "train: {lr: 1}",
        MINIMAL + "train: {learning_rate: fast}",
        MINIMAL + "train: {warmup: 0.03}",
        MINIMAL + "train: {adam_betas: [0.9]}",
        MINIMAL + "adapter: {rank: 0}",
        MINIMAL + "adapter: {dropout: 1}",
        MINIMAL + "adapter: {rslora: maybe}",
        MINIMAL + "output: {save_every: often}",
    ],
)
def test_a_bad_file_is_invalid(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))
