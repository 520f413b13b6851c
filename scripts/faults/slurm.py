"""Runs the Slurm commands and batch script of docs/distributed.md on two nodes. It needs root and Slurm with PMIx."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

from jobs import SETTINGS, Violation, curve, require, require_same_curve, train_alone
from namespaces import linked_hosts
from slurm_cluster import CORES, Cluster, slurm_cluster, wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "distributed.md"
SIZE = ["--nodes=2", f"--ntasks-per-node={CORES}"]
MINUTES = 2  # Slurm looks at time limits twice a minute, so a shorter job may miss its signal.


def check_srun(cluster: Cluster, scratch: Path) -> None:
    alone = train_alone(scratch / "alone")
    train = ["peftrun", "train", "job.yaml", *SETTINGS]
    for shard_over in ["all", "node"]:
        output = scratch / shard_over
        job = cluster.call(
            "srun", "--mpi=pmix", *SIZE, *train, f"output.dir={output}", f"distributed.shard_over={shard_over}"
        )
        require(job.returncode == 0, job.stdout)
        require_same_curve(alone, output, f"srun, shard_over {shard_over}")

    job = cluster.call("srun", "--mpi=none", *SIZE, *train, f"output.dir={scratch / 'apart'}")
    require(job.returncode == 2 and "--mpi=pmix" in job.stdout and not (scratch / "apart").exists(), job.stdout)
    print("srun without PMIx: refused", flush=True)


def batch_script(output: Path) -> str:
    """The manual's, for this cluster and a job that does not finish."""
    script: str
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", MANUAL.read_text(), re.DOTALL)
    changes = {
        "--ntasks-per-node=8 --gpus-per-node=8 --time=4:00:00": f"--ntasks-per-node={CORES} --time={MINUTES}",
        "USR1@300": "USR1@60",
        "job.yaml": f"job.yaml distributed.device=cpu train.max_steps=1000000 output.dir={output}",
    }
    for old, new in changes.items():
        require(old in script, f"the script in {MANUAL} no longer has {old}")
        script = script.replace(old, new)
    return script


def check_requeuing(cluster: Cluster, scratch: Path) -> None:
    script, log, output = scratch / "job.sh", scratch / "job.log", scratch / "requeued"
    script.write_text(batch_script(output))
    log.write_text("")
    submitted = cluster.call("sbatch", "--parsable", f"--output={log}", str(script))
    require(submitted.returncode == 0, submitted.stdout)

    def stops() -> list[tuple[str, str]]:
        return re.findall(r"Stopped after step (\d+) .*saved: (.*?)\.", log.read_text())

    wait_until(stops, log.read_text, 60 * MINUTES)
    step, cause = stops()[0]
    wait_until(lambda: f"step {int(step) + 1}/" in log.read_text(), log.read_text, 60 * MINUTES)
    print(f"sbatch: stopped after step {step} ({cause}), was requeued, and went on from there", flush=True)

    cluster.call("scancel", submitted.stdout.strip())
    cluster.wait_until_idle()
    require(not cluster.call("squeue", "-h").stdout, "the cancelled job was requeued")
    last = curve(output)[-1][0]
    require(any(output.glob(f"checkpoints/step-*{last}")), f"scancel lost steps:\n{log.read_text()}")
    print(f"scancel: saved after step {last}, and was not requeued", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    require(shutil.which("slurmd"), "slurmd is not on PATH; on Debian, install slurm-wlm and libpmix-dev")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        with linked_hosts(scratch) as hosts, slurm_cluster(hosts, scratch / "slurm") as cluster:
            check_srun(cluster, scratch)
            check_requeuing(cluster, scratch)


if __name__ == "__main__":
    try:
        main()
    except Violation as violation:
        sys.exit(str(violation))
