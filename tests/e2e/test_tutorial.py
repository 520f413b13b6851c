"""Runs docs/tutorial.md as it is written, against a mock hub that has a tiny model and sums under the page's ids."""

import json
import math
import re
import shlex

import pytest
import python_stack as stack
import transformers
import yaml
from dialect_jobs import TEMPLATE
from harness import DEVICE, ROOT, Run, finish, hub_environment, launcher, start
from mock_hub import MockHub

PAGE = (ROOT / "docs/tutorial.md").read_text()
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
COMMANDS = [line for language, text in BLOCKS if language == "sh" for line in text.splitlines()]
(CONFIG,) = (text for language, text in BLOCKS if language == "yaml")
SETTINGS = yaml.safe_load(CONFIG)
# The commands that cannot run here, by how they start, and what checks them instead.
NOT_RUN = {
    "python3 -m venv ": "scripts/test-wheel",
    "pip install peftrun-": "scripts/test-wheel",
    "vllm serve ": "check_serving",
    "curl ": "check_serving",
}
STEPS = ["doctor", "preview", "plan", "stop", "resume", "eval", "generate", "merge"]
TO_RUN = [command for command in COMMANDS if not command.startswith(tuple(NOT_RUN))]


def words_of(beginning):
    (command,) = (command for command in COMMANDS if command.startswith(beginning))
    return shlex.split(command)


def sums(numbers):
    rows = [{"question": f"What is {n} + 2?", "answer": f"#### {n + 2}"} for n in numbers]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class Tutorial:
    """A folder in which all the commands have run, with each one's result under its name in STEPS."""

    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        (name,) = re.findall(r"Save this as `(.*?)`", PAGE)
        (folder / name).write_text(CONFIG)
        self.results = {step: self.run(command) for step, command in zip(STEPS, TO_RUN, strict=True)}
        self.training = Run(folder / "outputs" / name.removesuffix(".yaml"), self.results["resume"])

    def run(self, command):
        result = finish(start(["bash", "-c", command], self.env, self.folder))
        assert result.returncode == (75 if "--stop-after" in command else 0), f"{command}\n{result.stderr}"
        return result


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    launcher(2)  # Skips on a machine with one GPU.
    model = stack.make_model(tmp_path_factory.mktemp("tiny"), max_position_embeddings=256)
    (model / "chat_template.jinja").write_text(TEMPLATE)
    folder = tmp_path_factory.mktemp("tutorial")
    with MockHub() as hub:
        hub.publish_folder(SETTINGS["model"]["path"], model)
        files = {"main/train.jsonl": sums(range(200)), "main/test.jsonl": sums(range(200, 240))}
        hub.publish(f"datasets/{SETTINGS['data']['train']['path']}", files)
        env = hub_environment(hub, folder)
        yield Tutorial(folder, env | ({"CUDA_VISIBLE_DEVICES": ""} if DEVICE == "cpu" else {}))


def test_every_command_is_run_or_accounted_for():
    assert {language for language, _ in BLOCKS} == {"sh", "yaml", "text"}
    assert len(TO_RUN) == len(STEPS)
    assert len(COMMANDS) == len(TO_RUN) + len(NOT_RUN)
    assert all(words_of(beginning) for beginning in NOT_RUN)


def test_the_tutorial_gives_what_it_says(tutorial):
    """One test, so that parallel workers do not each run the whole page."""
    check_preview_and_plan(tutorial)
    check_training(tutorial)
    check_serving(tutorial)


def check_preview_and_plan(tutorial):
    assert "What is 0 + 2?</s>\n<assistant>\n⟦#### 2</s>⟧" in tutorial.results["preview"].stdout
    assert "It fits" in tutorial.results["plan"].stdout


def check_training(tutorial):
    steps, every = SETTINGS["train"]["max_steps"], SETTINGS["train"]["eval_every"]
    held_out = tutorial.training.column("eval_loss")
    assert len(tutorial.training.losses) == steps
    assert len(held_out) == steps // every + 1
    assert held_out[-1] < 0.9 * held_out[0]
    assert f"step 1/{steps}" in tutorial.results["stop"].stderr
    assert f"step 1/{steps}" not in tutorial.results["resume"].stderr
    assert (tutorial.training.folder / "loss.svg").exists()

    loss, perplexity = map(float, re.findall(r"\d+\.\d+", tutorial.results["eval"].stdout))
    assert loss == pytest.approx(held_out[-1], abs=1e-3 if DEVICE == "cpu" else 3e-2)
    assert perplexity == pytest.approx(math.exp(loss), rel=1e-3)
    assert tutorial.results["generate"].stdout.strip()


def check_serving(tutorial):
    """transformers stands in for the server, and answers curl's request from the served folder as peftrun does."""
    served = words_of("vllm serve ")[2]
    request = json.loads(words_of("curl ")[-1])
    assert request["model"] == served
    tokenizer = transformers.AutoTokenizer.from_pretrained(tutorial.folder / served)
    prompt = tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, return_tensors="pt")
    answer = stack.load_merged(tutorial.folder / served).generate(**prompt, do_sample=False, max_new_tokens=8)

    question = shlex.quote(request["messages"][0]["content"])
    ours = tutorial.run(f"peftrun generate {served} model.dtype=float32 --prompt {question} --max-tokens 8 --json")
    assert json.loads(ours.stdout)["results"][0]["token_ids"] == answer[0, prompt["input_ids"].shape[1] :].tolist()
