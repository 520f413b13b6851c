"""A Slurm cluster of two nodes, one in each of two network namespaces."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from jobs import HANG_SECONDS, TINY, require
from namespaces import ADDRESSES, Hosts

NODES = ["first", "second"]
CORES = 2  # Of each node, whatever the machine has.
# Nothing outside the namespaces reaches the daemons, so they need no authentication.
# cred_expire is how long a requeued job waits.
CONFIG = """ClusterName=test
SlurmctldHost={nodes[0]}({addresses[0]})
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
NodeName={nodes[0]} NodeAddr={addresses[0]} CPUs={cores}
NodeName={nodes[1]} NodeAddr={addresses[1]} CPUs={cores}
PartitionName=all Nodes=ALL Default=YES
"""
# Both nodes share one kernel, where UCX would take them for one host.
NETWORK = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm,tcp", "OMP_NUM_THREADS": "1"}


def wait_until(condition: Callable[[], object], failure: Callable[[], str], seconds: float = HANG_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            require(False, failure())
        time.sleep(0.2)


@dataclass(frozen=True)
class Cluster:
    hosts: Hosts
    folder: Path

    def on_node(self, node: int, command: list[str]) -> list[str]:
        namespaces = ["ip", "netns", "exec", self.hosts.names[node], "unshare", "--uts"]
        return [*namespaces, "sh", "-c", 'hostname "$0" && exec "$@"', NODES[node], *command]

    def environment(self) -> dict[str, str]:
        """Without the variables of any Slurm that this machine belongs to."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH"))}
        return {**kept, **NETWORK, "SLURM_CONF": str(self.folder / "slurm.conf")}

    def call(self, *command: str) -> subprocess.CompletedProcess[str]:
        """Runs one of Slurm's commands on the first node, in the tiny job's folder."""
        return subprocess.run(
            self.on_node(0, list(command)),
            env=self.environment(),
            cwd=TINY,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=HANG_SECONDS,
        )

    def log(self) -> str:
        return (self.folder / "daemons.log").read_text()

    def wait_until_idle(self) -> None:
        wait_until(lambda: self.call("sinfo", "-h", "-o", "%D %t").stdout == f"{len(NODES)} idle\n", self.log)


@contextlib.contextmanager
def slurm_cluster(hosts: Hosts, folder: Path) -> Iterator[Cluster]:
    cluster = Cluster(hosts, folder)
    for name in ["state", *NODES]:
        (folder / name).mkdir(parents=True)
    (folder / "slurm.conf").write_text(CONFIG.format(nodes=NODES, addresses=ADDRESSES, folder=folder, cores=CORES))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Unlike v2, it idles if nothing uses it.
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        for node, daemon in [(0, "slurmctld"), (0, "slurmd"), (1, "slurmd")]:
            command = cluster.on_node(node, [daemon, "-D"])
            process = subprocess.Popen(command, env=cluster.environment(), cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)
        cluster.wait_until_idle()
        try:
            yield cluster
        finally:
            cluster.call("scancel", "--partition=all")
            cluster.wait_until_idle()
