"""Drives W&B's client for peftrun, which has this text built in and starts it with `python3 -c`.

It reads one JSON request from each line, and answers with one line that has the same `call`, or an `error`.
"""

# ruff: noqa: E402
import sys

# The working directory, whose files must not stand in for modules.
sys.path[:] = [folder for folder in sys.path if folder]

import glob
import json
import math
import os
import shutil
import threading
from typing import Any

Message = dict[str, Any]
LAST_SECONDS = 30  # To close the runs, once peftrun is gone.


class Run:
    def __init__(self, wandb: Any, request: Message) -> None:
        self.wandb = wandb
        root = os.environ.get("WANDB_DIR") or request["folder"]
        earlier = glob.glob(os.path.join(glob.escape(root), "wandb", f"offline-run-*-{request['run']}"))
        settings = wandb.Settings(
            console="off",
            silent=True,
            # These would describe this little program, not the training.
            disable_code=True,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self.run = wandb.init(
            id=request["run"],
            dir=root,
            resume="allow",
            reinit="create_new",
            allow_val_change=True,
            settings=settings,
            **request["options"],
        )
        self.run.define_metric("train/global_step")
        self.run.define_metric("*", step_metric="train/global_step")
        self.next_row = 0  # The client itself drops the rows that a resumed run already has.
        self.ending: threading.Thread | None = None
        self.failure: Exception | None = None
        if self.run.offline:  # It cannot be resumed, so its new folder gets the whole history.
            for folder in earlier:
                if not os.path.samefile(folder, os.path.dirname(self.run.dir)):
                    shutil.rmtree(folder, ignore_errors=True)

    def log(self, entry: Message) -> None:
        # A row is written once, and a step's evaluation may come in a later launch, so each has a row of its own.
        row = 2 * entry["step"] + entry["is_evaluation"]
        if row < self.next_row:
            return
        values = {tag: math.nan if value is None else value for tag, value in entry["scalars"].items()}
        if entry.get("answers"):
            values["eval/answers"] = self.wandb.Table(**entry["answers"])
        self.run.log({**values, "train/global_step": entry["step"], "_timestamp": entry["time"]}, row, commit=True)
        self.next_row = row + 1

    def end(self, how: str) -> threading.Thread:
        """On a thread, so that the other runs go on while this one uploads."""

        def finish() -> None:
            try:
                if how == "stopped":
                    self.run.mark_preempting()
                self.run.finish(exit_code={"finished": 0, "stopped": 75, "failed": 1}[how])
            except Exception as error:
                self.failure = error

        if self.ending is None:
            self.ending = threading.Thread(target=finish, daemon=True)
            self.ending.start()
        return self.ending


def answer(request: Message, runs: dict[str, Run]) -> Message:
    import wandb

    match request["do"]:
        case "check":
            if tuple(int(part) for part in wandb.__version__.split(".")[:2]) < (0, 20):
                raise ImportError(f"wandb {wandb.__version__} is older than 0.20")
        case "open":
            if request["run"] not in runs:
                runs[request["run"]] = Run(wandb, request)
            run = runs[request["run"]].run
            return {"place": "" if run.disabled else os.path.dirname(run.dir) if run.offline else run.url}
        case "log":
            for entry in request["entries"]:
                runs[request["run"]].log(entry)
        case "end":
            ending = runs[request["run"]]
            if ending.end(request["how"]).is_alive():
                return {"busy": True}
            if ending.failure:
                raise ending.failure
            del runs[request["run"]]
    return {}


def without_key(text: str) -> str:
    key = os.environ.get("WANDB_API_KEY", "").strip()
    return text.replace(key, "***") if key else text


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    # The client's own output would break peftrun's progress line, and nothing vouches for what is in it.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    runs: dict[str, Run] = {}
    try:
        for line in sys.stdin.buffer:
            try:
                request = json.loads(line)
            except ValueError:  # peftrun gave up in the middle of it.
                continue
            try:
                result = answer(request, runs)
            except Exception as error:
                result = {"error": without_key(str(error) or type(error).__name__).splitlines()[0][:300]}
            print(json.dumps({"call": request["call"], **result}), file=answers, flush=True)
    finally:
        timer = threading.Timer(LAST_SECONDS, os._exit, [1])
        timer.daemon = True
        timer.start()
        for ending in [run.end("failed") for run in runs.values()]:
            ending.join()


main()
