"""Trains across two network namespaces that stand for two hosts, then cuts the link between them. It needs root."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from jobs import HANG_SECONDS, Launch, Violation, process_state, require, require_same_curve, train_alone
from namespaces import Hosts, linked_hosts

TIMEOUT_SECONDS = 5
SECONDS_TO_EXIT = 5


def seconds_until_gone(pids: list[int]) -> float:
    began = time.monotonic()
    while any(process_state(pid) != "Z" for pid in pids) and time.monotonic() - began < HANG_SECONDS:
        time.sleep(0.05)
    return time.monotonic() - began


def run(scratch: Path, hosts: Hosts) -> None:
    launcher = hosts.launcher(ranks_a_host=2)
    network = {"OMP_NUM_THREADS": "1"}

    alone = train_alone(scratch / "alone")
    for shard_over in ["all", "node"]:
        launch = Launch(scratch / shard_over, launcher, [f"distributed.shard_over={shard_over}"], network)
        require(launch.finish() == 0, launch.log)
        require_same_curve(alone, scratch / shard_over, f"2 hosts of 2 ranks, shard_over {shard_over}")

    settings = ["train.max_steps=1000000", f"distributed.timeout={TIMEOUT_SECONDS}s"]
    # mpirun waits for its daemon on the lost host until TCP gives up, so both kinds of TCP's patience are cut short.
    hosts.set_tcp("tcp_retries2", 5)
    keepalive = {f"PRTE_MCA_oob_tcp_keepalive_{name}": "3" for name in ["time", "intvl", "probes"]}
    launch = Launch(scratch / "cut", launcher, settings, {**network, **keepalive})
    launch.wait_for(r"saved \S+")
    hosts.set_link("down")
    cut = time.monotonic()
    seconds = seconds_until_gone(list(launch.ranks().values()))
    print(f"link cut: all ranks ended after {seconds:.1f}s, at a timeout of {TIMEOUT_SECONDS}s", flush=True)
    require(launch.finish() != 0 and seconds < TIMEOUT_SECONDS + SECONDS_TO_EXIT, launch.log)
    print(f"mpirun ended after {time.monotonic() - cut:.1f}s, with the link still down", flush=True)
    require("(second) has not answered" in launch.log, launch.log)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch, linked_hosts(Path(scratch)) as hosts:
        run(Path(scratch), hosts)


if __name__ == "__main__":
    try:
        main()
    except Violation as violation:
        sys.exit(str(violation))
