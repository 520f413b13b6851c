"""The real llama.cpp, from scripts/env/llamacpp.yaml, as a server on a socket in a folder of its own."""

import contextlib
import functools
import http.client
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from harness import HANG_SECONDS, ROOT

# A float32 cache without flash attention keeps the results comparable with float32.
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
SMALL = ["--threads", "1", "--parallel", "1", "--ctx-size", "256", "--no-warmup", "--fit", "off", "--device", "none"]


@functools.cache
def programs():
    command = ["bash", "-ec", "source scripts/toolchain.sh; environment llamacpp"]
    return Path(subprocess.check_output(command, cwd=ROOT, text=True).strip()) / "bin"


class Server:
    def __init__(self, address):
        self.address = address

    def request(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self.address)
            connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def call(self, path, **body):
        status, answer = self.request(path, body or None)
        assert status == 200, answer
        return answer

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.request("/health")[0] == 200

    def greedy(self, prompt, tokens):
        settings = {"n_predict": tokens, "temperature": 0, "return_tokens": True, "cache_prompt": False}
        return self.call("/completion", prompt=prompt, **settings)["tokens"]

    def tokenize(self, text):
        return self.call("/tokenize", content=text, add_special=True)["tokens"]

    def chat_prompt(self, messages):
        return self.call("/apply-template", messages=messages)["prompt"]


@contextlib.contextmanager
def serve(model, *options):
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+", errors="replace") as log:
        server = Server(f"{folder}/llama.sock")
        command = [programs() / "llama-server", "--model", model, "--host", server.address, *EXACT, *SMALL, *options]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + HANG_SECONDS
            while not server.is_ready():
                assert process.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()[-3000:]
                time.sleep(0.02)
            yield server
        finally:
            process.kill()
            process.wait()
