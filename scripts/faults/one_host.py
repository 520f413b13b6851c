"""Kills, stops and starves a tiny job at seeded moments, and checks that it never hangs or loses its work."""

import argparse
import random
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from disks import enter_mount_namespace, fill, pause, run_to_next_file_operation, small_disk
from jobs import STEPS, Bench, Launch, Violation, require

TIMEOUT_SECONDS = 3
SECONDS_TO_EXIT = 3  # mpirun's, from the first abort to the last kill.
MERGE_SECONDS = 0.02
SAVE_OPERATIONS = 80  # About two checkpoints', with the removal of an old one.
MERGE_OPERATIONS = 16
SHARE_RECOVERED = 0.1  # Of the kills. After the others, the next start is killed too.
KEPT = 2  # The default of output.keep.
OBJECTIVES = ["sft", "dpo", "kto", "orpo", "simpo", "distill", "grpo"]
# In the order in which a job enters them.
PHASES = [
    *["check", "load", "attach", "train", "resume", "evaluation after step 0", "step 3", "checkpoint after step 4"],
    *["save", f"evaluation after step {STEPS}", "unload", "merge"],
]


def is_saving(output: Path) -> bool:
    return any([*output.glob("checkpoints/.step-*"), *output.glob("*.peftrun-partial")])


def is_writing_merge(output: Path, since: float) -> bool:
    """An earlier start may have left a stage, which stays until the next merge."""
    return any(stage.stat().st_mtime >= since for stage in output.glob(".merged*"))


def place_of_kill(bench: Bench, launch: Launch) -> str:
    log = launch.log
    if "training for" not in log and "already finished" not in log:
        return "starting"
    if "Merged" in log:
        return "ending"
    if "merging onto" in log:
        return "merge half written" if is_writing_merge(bench.output, launch.began) else "merging"
    return "save half written" if is_saving(bench.output) else "training"


def wait_some_time(bench: Bench, launch: Launch, draw: random.Random) -> None:
    moments = [("", bench.startup_seconds), ("training for|already", bench.training_seconds / 2)]
    pattern, seconds = draw.choices([*moments, ("merging onto", MERGE_SECONDS)], [2, 7, 1])[0]
    launch.wait_for(pattern)
    time.sleep(draw.uniform(0, seconds))


def wait_for_file_operation(bench: Bench, launch: Launch, draw: random.Random) -> None:
    """Leaves the root stopped just after some operation of a save or a merge, if it has that many before it."""
    in_merge = draw.random() < 1 / 3
    left = draw.randint(1, MERGE_OPERATIONS if in_merge else SAVE_OPERATIONS)
    launch.wait_for("training for|already")
    root = launch.ranks()[0]
    is_alive = pause(root)
    while is_alive and left > 0:
        is_alive = run_to_next_file_operation(root, bench.output)
        left -= is_writing_merge(bench.output, launch.began) if in_merge else is_saving(bench.output)


def kill(bench: Bench, draw: random.Random, count: int) -> Counter[str]:
    """SIGKILL to one rank or to all, by the clock and by file operations in turn. A miss does not count."""
    places: Counter[str] = Counter()
    while places.total() < count:
        launch = bench.launch()
        if places.total() % 2 == 0:
            wait_some_time(bench, launch, draw)
            victims = draw.choice([range(bench.ranks), [draw.randrange(bench.ranks)]])
        else:
            wait_for_file_operation(bench, launch, draw)
            victims = draw.choice([range(bench.ranks), [0]])
        were_hit = [launch.signal(rank, signal.SIGKILL) for rank in victims]
        code = launch.finish()
        require(code == 0 or any(were_hit), launch.log)
        bench.check_folder(launch)
        if code == 0:
            bench.check_finished()
        else:
            places[place_of_kill(bench, launch)] += 1
            if (bench.output / "merged").exists() or draw.random() < SHARE_RECOVERED:
                bench.recover()
    bench.recover()
    return places


def fill_disk(bench: Bench, draw: random.Random) -> None:
    """At some moment another user leaves less room than a checkpoint takes, and later frees it."""
    with small_disk(bench.output):
        launch = bench.launch("train.max_steps=1000000")
        launch.wait_for(r"saved \S+")
        time.sleep(draw.uniform(0, bench.training_seconds / 4))
        root = launch.ranks()[0]
        pause(root)
        # Between saves, since one that is under way may yet free an old checkpoint's room.
        while is_saving(bench.output) or len(list(bench.output.glob("checkpoints/step-*"))) > KEPT:
            require(run_to_next_file_operation(root, bench.output), launch.log)
        fill(bench.output / "ballast", free_pages=draw.randrange(8))
        launch.signal(0, signal.SIGCONT)
        require(launch.finish() == 1, launch.log)
        launch.require_one_error("step", "No space left on device")
        (bench.output / "ballast").unlink()
        resume_endless_run(bench)


def limit_file_size(bench: Bench, draw: random.Random) -> None:
    """From some moment on, the root's writes fail beyond a size that a checkpoint's state exceeds."""
    launch = bench.launch("train.max_steps=1000000")
    launch.wait_for(r"saved \S+")
    time.sleep(draw.uniform(0, bench.training_seconds / 4))
    size = draw.randrange(1, 4000)
    resource.prlimit(launch.ranks()[0], resource.RLIMIT_FSIZE, (size, size))
    require(launch.finish() == 1, launch.log)
    launch.require_one_error("step", "cannot write it")
    resume_endless_run(bench)


def stop_rank(bench: Bench, draw: random.Random) -> float:
    """Returns the seconds from SIGSTOP to the message."""
    launch = bench.launch("train.max_steps=1000000", f"distributed.timeout={TIMEOUT_SECONDS}s")
    launch.wait_for(r"saved \S+")
    time.sleep(draw.uniform(0, bench.training_seconds / 4))
    rank = draw.randrange(bench.ranks)
    require(launch.signal(rank, signal.SIGSTOP), launch.log)
    began = time.monotonic()
    launch.wait_for("error: ")
    noticed = time.monotonic() - began
    require(launch.finish() == 1, launch.log)
    require(noticed < TIMEOUT_SECONDS + SECONDS_TO_EXIT, f"the job took {noticed:.1f}s to notice")
    launch.require_one_error(f"rank {rank} (", "has not answered")
    resume_endless_run(bench)
    return noticed


def resume_endless_run(bench: Bench) -> None:
    launch = bench.launch("train.max_steps=1000000", "--stop-after", "1")
    require(launch.finish() == 75 and "resuming from" in launch.log and "damaged" not in launch.log, launch.log)
    bench.start_afresh()


def throw(bench: Bench, rank: int, phases: list[str]) -> None:
    """One run meets an exception in each of the phases in turn."""
    for phase in phases:
        launch = bench.launch(env={"PEFTRUN_FAULT": f"{rank}:throw:{phase}"})
        require(launch.finish() == 1, f"{phase}:\n{launch.log}")
        launch.require_one_error(f"{phase}: a fault planted", f"rank {rank}" if rank > 0 else "")
        bench.check_folder(launch)
    bench.recover()


def run(bench: Bench, draw: random.Random, options: argparse.Namespace, can_mount: bool) -> None:
    places = kill(bench, draw, options.kills)
    print(f"{places.total()} SIGKILLs: {dict(places)}", flush=True)
    for _ in range(options.full_disks):
        (fill_disk if can_mount else limit_file_size)(bench, draw)
    kind = "full disks" if can_mount else "file size limits, since no tmpfs may be mounted here"
    print(f"{options.full_disks} {kind}", flush=True)
    slowest = max((stop_rank(bench, draw) for _ in range(options.stops)), default=0)
    print(f"{options.stops} stopped ranks, named within {slowest:.1f}s at a timeout of {TIMEOUT_SECONDS}s", flush=True)
    is_sample = options.phases is not None
    phases = sorted(draw.sample(PHASES, options.phases), key=PHASES.index) if is_sample else PHASES
    ranks = [draw.randrange(options.ranks)] if is_sample else range(options.ranks)
    for rank in ranks:
        throw(bench, rank, phases)
    print(f"{len(phases) * len(ranks)} exceptions", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Each count is for one objective.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--objectives", nargs="+", choices=OBJECTIVES, default=["sft", "dpo", "grpo"])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--full-disks", type=int, default=5)
    parser.add_argument("--stops", type=int, default=3)
    parser.add_argument("--phases", type=int, help="so many phases on one rank, instead of all on each")
    options = parser.parse_args()
    can_mount = enter_mount_namespace()
    draw = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        for objective in options.objectives:
            print(f"{objective}:", flush=True)
            run(Bench(Path(scratch) / objective, options.ranks, objective), draw, options, can_mount)
    print("No hang, no lost checkpoint and no partial output; every finished run has the unbroken run's bytes.")


if __name__ == "__main__":
    try:
        main()
    except Violation as violation:
        sys.exit(str(violation))
