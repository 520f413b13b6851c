"""Two network namespaces, joined by one link, that stand for two hosts. They need root."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ADDRESSES = ["10.213.0.1", "10.213.0.2"]  # Seen only inside the two namespaces.
LINK = "wire"
# mpirun calls this in place of ssh, with options, a host and a command.
AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
exec ip netns exec {namespace} unshare --uts sh -c "hostname second; $*"
"""


def ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Hosts:
    names: list[str]
    agent: Path

    def launcher(self, ranks_a_host: int) -> list[str]:
        return [
            *["ip", "netns", "exec", self.names[0], "mpirun", "--prtemca", "plm_ssh_agent", str(self.agent)],
            *["--mca", "pml", "ob1", "--mca", "btl", "self,sm,tcp", "--bind-to", "none", "-x", "PATH"],
            *["--host", ",".join(f"{address}:{ranks_a_host}" for address in ADDRESSES), "-n", str(2 * ranks_a_host)],
        ]

    def set_link(self, state: str) -> None:
        """To "up" or "down"."""
        ip("-n", self.names[1], "link", "set", LINK, state)

    def set_tcp(self, setting: str, value: int) -> None:
        """One of the kernel's settings, which each namespace has for itself."""
        for name in self.names:
            ip("netns", "exec", name, "sh", "-c", f"echo {value} >/proc/sys/net/ipv4/{setting}")

    def limit_rate(self, rate: str) -> None:
        """Each way, in tc's spelling, such as 1gbit."""
        for name in self.names:
            bucket = ["tbf", "rate", rate, "burst", "512kb", "latency", "50ms"]
            subprocess.run(["tc", "-n", name, "qdisc", "add", "dev", LINK, "root", *bucket], check=True)

    def received_bytes(self) -> int:
        """By the first host, so far."""
        (link,) = json.loads(ip("-n", self.names[0], "-json", "-statistics", "link", "show", LINK))
        return int(link["stats64"]["rx"]["bytes"])


@contextlib.contextmanager
def linked_hosts(scratch: Path) -> Iterator[Hosts]:
    names = [f"peftrun-{os.getpid()}-{side}" for side in ["first", "second"]]
    agent = scratch / "agent"
    agent.write_text(AGENT.format(namespace=names[1]))
    agent.chmod(0o755)
    with contextlib.ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", LINK, "type", "veth", "peer", "name", LINK, "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", LINK)
            ip("-n", name, "link", "set", LINK, "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield Hosts(names, agent)
