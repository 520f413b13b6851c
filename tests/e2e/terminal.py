"""Runs a command in a pseudo-terminal, and works out what the screen shows."""

import os
import pty
import re
import subprocess
import termios

from harness import HANG_SECONDS, environment

CONTROLS = re.compile(r"(\x1b\[[0-9;]*[A-Za-z]|\x1b.|[\x00-\x1f])")


def run_in_terminal(command, columns, env=None, stderr=None):
    """All that reached the terminal. `stderr` is a file to send that stream to instead."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    process = subprocess.Popen(
        ["timeout", "--foreground", str(HANG_SECONDS), *map(str, command)],
        env=environment({"TERM": "xterm", "NO_COLOR": None, **(env or {})}),
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        stderr=stderr or theirs,
    )
    os.close(theirs)
    received = b""
    try:
        while chunk := os.read(ours, 65536):
            received += chunk
    except OSError:  # How Linux says that the other side is closed.
        pass
    os.close(ours)
    assert process.wait() == 0, received
    return received.decode()


def screens(output):
    """The rows after each piece of text or control. A control that peftrun should not send is an error."""
    rows, row, column = [""], 0, 0
    for piece in filter(None, CONTROLS.split(output)):
        if piece == "\r":
            column = 0
        elif piece == "\n":
            row += 1
            rows += [""] * (row + 1 - len(rows))
        elif piece == "\x1bM":
            row -= 1
        elif piece == "\x1b[K":
            rows[row] = rows[row][:column]
        elif not re.fullmatch(r"\x1b\[\d+m", piece):
            assert not CONTROLS.match(piece), piece
            rows[row] = rows[row][:column].ljust(column) + piece + rows[row][column + len(piece) :]
            column += len(piece)
        yield [text for text in rows if text]
