"""Runs a command in a pseudo-terminal, and works out what the screen shows."""

import os
import pty
import re
import select
import subprocess
import termios

from harness import HANG_SECONDS, environment

CONTROLS = re.compile(r"(\x1b\[[0-9;]*[A-Za-z]|\x1b.|[\x00-\x1f])")


class Terminal:
    """Runs a command as a shell would, in the foreground of a terminal of its own."""

    def __init__(self, command, columns=80, env=None, stderr=None):
        """`stderr` is a file to send that stream to instead."""
        self.keyboard, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            env=environment({"TERM": "xterm", "NO_COLOR": None, **(env or {})}),
            stdin=theirs,
            stdout=theirs,
            stderr=stderr or theirs,
        )
        os.close(theirs)
        self.received = b""

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read(self):
        """False once every process has let go of the terminal."""
        if not select.select([self.keyboard], [], [], HANG_SECONDS)[0]:
            self.process.kill()
            raise TimeoutError(self.received)
        try:
            self.received += os.read(self.keyboard, 65536)
        except OSError:  # How Linux says that the other side is closed.
            return False
        return True

    def wait_for(self, text):
        while text.encode() not in self.received:
            assert self.read(), self.received

    def finish(self, code=0):
        """All that reached the terminal."""
        while self.read():
            pass
        ending = self.process.wait()
        os.close(self.keyboard)
        assert ending == code, self.received
        return self.received.decode()


def run_in_terminal(command, columns, env=None, stderr=None):
    return Terminal(command, columns, env, stderr).finish()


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
