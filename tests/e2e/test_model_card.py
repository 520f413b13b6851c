"""The adapter's README.md and its loss curve."""

import html
import re
import shutil
from xml.etree import ElementTree

import pytest
import python_stack as stack
import yaml
from harness import Job, hub_environment, write_jsonl
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from mock_hub import MockHub

SVG = "{http://www.w3.org/2000/svg}"
MARKDOWN = MarkdownIt("commonmark").enable("table")


def code_blocks(card):
    return {token.info: token.content for token in MARKDOWN.parse(card) if token.type == "fence"}


def curves(path):
    """Each line's losses, as a reader takes them off the axis."""
    image = ElementTree.parse(path).getroot()
    labels = [text for text in image.iter(f"{SVG}text") if text.get("text-anchor") == "end" and text.text != "Loss"]
    (bottom, low), *_, (top, high) = [(float(label.get("y")) - 4, float(label.text)) for label in labels]
    heights = [
        [float(point.split(",")[1]) for point in line.get("points").split()] for line in image.iter(f"{SVG}polyline")
    ]
    assert all(top <= y <= bottom for line in heights for y in line)
    return [[low + (y - bottom) / (top - bottom) * (high - low) for y in line] for line in heights]


def test_the_card_gives_the_results_the_curve_the_config_and_code_that_loads_the_adapter(job):
    settings = {"data.eval": 2, "train.max_steps": 5, "train.learning_rate": 1e-2, "tokenizer.add_tokens": list("éñ")}
    settings["train.eval_every"] = 2
    run = job.train(settings)
    card = (run.folder / "README.md").read_text()
    held_out = run.column("eval_loss")
    assert f"| Held-out loss | {held_out[0]:.4f} | {held_out[-1]:.4f} |" in card
    assert '<img src="loss.svg"' in MARKDOWN.render(card)
    assert curves(run.folder / "loss.svg") == [pytest.approx(run.losses, abs=2e-3), pytest.approx(held_out, abs=2e-3)]

    blocks = code_blocks(card)
    assert blocks["yaml"] == job.call("show-config", {**settings, "output.dir": run.folder}).stdout
    names = {"ADAPTER": run.folder}
    exec(blocks["python"], names)
    rows = stack.token_rows(8)
    assert stack.evaluate(names["model"], rows) == pytest.approx(job.evaluate(adapter=run.folder)["loss"], abs=0.02)


def test_a_long_run_is_drawn_as_means(tmp_path):
    model = stack.make_model(tmp_path / "model", num_hidden_layers=1)
    run = Job(tmp_path, model, [{"input_ids": [1, 2]}], {"train.max_steps": 301, "adapter.targets": ["v_proj"]}).train(
        env={"OMP_NUM_THREADS": "1"}
    )
    means = [sum(pair) / len(pair) for pair in (run.losses[i : i + 2] for i in range(0, 301, 2))]
    assert curves(run.folder / "loss.svg") == [pytest.approx(means, abs=5e-3)]


def test_users_text_cannot_mark_up_the_card(tiny_model, tmp_path):
    name = "<script>*a*|[b](c)`d` \x1b[2J\u009b# e"
    model = shutil.copytree(tiny_model, tmp_path / name)
    data = write_jsonl(tmp_path / f"{name}.jsonl", [{"text": "words"}])
    settings = {"data.train": data, "tokenizer.template_args": {"x\n```\n<script>": 1}, "adapter.type": "ssf"}
    card = (Job(tmp_path, model, [], settings).train().folder / "README.md").read_text()
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", card)

    page = MARKDOWN.render(card.split("---\n", 2)[2])
    shown = html.escape(f"{tmp_path}/<script>*a*|[b](c)`d` \\x1b[2J\\x9b# e")
    assert f"<h1>An adapter for {shown}</h1>" in page and f"<td>{shown}.jsonl</td>" in page
    assert "<script>" not in page
    blocks = code_blocks(card)
    assert "python" not in blocks
    assert yaml.safe_load(blocks["yaml"].split("tokenizer:")[0])["model"]["path"] == str(model)


def test_the_hub_reads_the_front_matter_and_a_chat_model_is_prompted_through_its_template(tiny_model, tmp_path):
    rows = [{"instruction": "a", "output": "b"}]
    job = Job(tmp_path, "org/tiny", rows, {"tokenizer.chat_template": "chatml"})
    with MockHub() as hub:
        hub.publish_folder("org/tiny", tiny_model)
        run = job.train(env=hub_environment(hub, tmp_path))
    card = ModelCard.load(run.folder / "README.md")
    assert (card.data.base_model, card.data.library_name) == ("org/tiny", "peft")
    assert card.data.tags == ["lora", "sft", "peftrun"]
    assert "peftrun generate ADAPTER --prompt" in card.text
