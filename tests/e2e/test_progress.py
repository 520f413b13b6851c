"""What a run shows in a terminal and in a log, and the help."""

import re
import shlex

import pytest
from harness import Job, finish, launcher, peftrun, start
from terminal import run_in_terminal, screens

FIGURES = r"loss \d\.\d{4}  \d+ tokens/s  memory [\d.]+ [MG]iB"
COLOR = re.compile(r"\x1b\[\d+m")


@pytest.mark.parametrize(("ranks", "columns", "env"), [(1, 80, {"NO_COLOR": "1"}), (2, 100, {})])
def test_a_terminal_gets_a_live_line_that_leaves_no_trace(job, ranks, columns, env):
    command = [*launcher(ranks), "peftrun", *job.arguments("train", {"data.eval": 2, "output.save_every": 1})]
    output = run_in_terminal(command, columns, env)
    assert bool(COLOR.search(output)) == ("NO_COLOR" not in env)

    *during, last = screens(output)
    live = {row for rows in during for row in rows if row.startswith("step ")}
    progress = r"50%" if columns == 80 else r"\[#{11}-{12}\]"
    assert any(re.match(rf"step 1/2 {progress} \S+ left  {FIGURES}", row) for row in live), live
    assert max(map(len, live)) < columns

    summary = ("Trained", "Training loss", "Held-out", "The adapter", "Next:", "  peftrun", "  tensorboard")
    logged = [row for row in last if not row.startswith(summary)]
    assert all(re.match(r"\[\d\d:\d\d:\d\d\] ", row) for row in logged), last
    assert any(re.fullmatch(rf"\S+ step 1/2  {FIGURES}.*", row) and len(row) < columns for row in logged), last
    assert sum("saved" in row for row in logged) == 2
    assert sum("held-out loss" in row for row in logged) == 2


def test_a_log_gets_whole_plain_lines_though_stdout_is_a_terminal(job):
    with (job.folder / "log").open("w") as file:
        shown = run_in_terminal([*launcher(2), "peftrun", *job.arguments("train")], 80, stderr=file)
    log = (job.folder / "log").read_bytes().decode()
    assert not re.search(r"[\r\x1b]", log) and "\x1b" not in shown
    assert re.search(rf"\] step 1/2  {FIGURES}  grad norm \S+  lr \S+  50%  \S+ left\n", log), log
    assert re.search(rf"\] step 2/2  {FIGURES}  grad norm \S+  lr \S+  100%\n", log), log


@pytest.mark.parametrize(("ranks", "options", "env"), [(1, [], {"TERM": "dumb"}), (2, ["--output", "tag"], {})])
def test_a_dumb_terminal_and_tagged_output_get_no_controls(job, ranks, options, env):
    output = run_in_terminal([*launcher(ranks), *options, "peftrun", *job.arguments("preview")], 80, env)
    assert "training data" in output and "\x1b" not in output


def test_preview_is_not_colored_in_mpiruns_redirected_output(job):
    assert "\x1b" not in job.call("preview", ranks=2, env={"TERM": "xterm", "NO_COLOR": None}).stdout


def test_the_closing_commands_run_as_they_are_printed(tiny_model, tmp_path):
    job = Job(tmp_path, tiny_model, [{"prompt": "it's?\n", "completion": "b"}])
    folder = tmp_path / "it's $HOME\x1b[2J\u009b"
    result = job.call("train", {"output.dir": folder})
    assert "\x1b" not in result.stdout
    generate, merge, board = result.stdout.split("Next:\n")[1].splitlines()
    assert generate.endswith(r" --raw --prompt $'it\'s?\n'")
    ran = finish(
        start(["bash", "-ec", f"{generate} --max-tokens 1\n{merge}\n{board.replace('tensorboard --logdir', 'ls')}"])
    )
    assert ran.returncode == 0 and "tfevents" in ran.stdout, ran.stderr
    assert (tmp_path / f"{folder.name}-merged" / "config.json").exists()

    again = job.call("train", {"output.dir": folder}).stdout
    assert again.split("Next:\n")[1].splitlines() == [generate, board]


def test_every_command_has_examples_that_use_its_own_options():
    overview = peftrun("--help").stdout
    commands = re.findall(r"^  ([a-z][a-z-]+)  ", overview.split("EXAMPLES:")[0], re.MULTILINE)
    assert {"train", "merge", "show-config"} <= set(commands)
    for command in commands:
        options, examples = peftrun(command, "--help").stdout.split("EXAMPLES:")
        lines = re.findall(rf"peftrun {command}\b.*", examples)
        flags = {word for line in lines for word in shlex.split(line) if word.startswith("--")}
        assert lines and flags <= set(re.findall(r"--[a-z-]+", options)), command


def test_the_version_names_the_libraries_once():
    first, *libraries, built_with = peftrun("--version", ranks=2).stdout.splitlines()
    assert re.fullmatch(r"peftrun \d+\.\d+\.\d+", first)
    assert [line.split()[0] for line in libraries if "NCCL" not in line] == ["CUDA", "LibTorch", "MPI"]
    assert "yaml-cpp" in built_with
    assert all(re.search(r" \d+\.\d+[\d.]*$", library) for library in built_with.split(", ")), built_with
