"""A disk that is truly full, and a process that is followed from one file operation to the next."""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from jobs import HANG_SECONDS, process_state, require

IN_NAMESPACE = "PEFTRUN_FAULTS_IN_NAMESPACE"
PAGE_BYTES = 4096


def enter_mount_namespace() -> bool:
    """Starts this script again where its mounts are its own. False if the system does not allow that."""
    if IN_NAMESPACE in os.environ:
        return True
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() != 0 else [])]
    probe = [*unshare, "mount", "-t", "tmpfs", "tmpfs", str(Path(__file__).parent)]
    try:
        subprocess.run(probe, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    marks = {IN_NAMESPACE: "1", "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    os.execvpe(unshare[0], [*unshare, sys.executable, *sys.argv], {**os.environ, **marks})


@contextlib.contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(ballast: Path, free_pages: int) -> None:
    """Grows the file until its disk has only so much room."""
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(256 * PAGE_BYTES))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        file.truncate(file.tell() - free_pages * PAGE_BYTES)


def wait_until_stopped(pid: int) -> bool:
    """False if the process ends instead."""
    deadline = time.monotonic() + HANG_SECONDS
    while (state := process_state(pid)) not in "TZX":
        require(time.monotonic() < deadline, "the job neither wrote a file nor ended")
        time.sleep(0.0005)
    return state == "T"


def pause(pid: int) -> bool:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
    return wait_until_stopped(pid)


def run_to_next_file_operation(pid: int, root: Path) -> bool:
    """Lets a stopped process go on until it creates, writes, renames or removes something under `root`.

    The kernel itself then stops it, so a save of a millisecond is not missed on a busy machine. False if it ends.
    """
    with contextlib.ExitStack() as stack:
        for folder, _, _ in os.walk(root):
            watch = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, watch)
            fcntl.fcntl(watch, fcntl.F_SETOWN, pid)
            fcntl.fcntl(watch, fcntl.F_SETSIG, signal.SIGSTOP)
            fcntl.fcntl(watch, fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_MODIFY | fcntl.DN_RENAME | fcntl.DN_DELETE)
        os.kill(pid, signal.SIGCONT)
        return wait_until_stopped(pid)
