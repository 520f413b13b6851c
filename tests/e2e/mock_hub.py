"""A Hugging Face Hub on loopback: an API server, and a storage server on another port for large files.

with MockHub() as hub:
    hub.publish("org/model", {"config.json": b"{}", "model.safetensors": weights})
    hub.publish("datasets/org/rows", {"train.jsonl": rows})
    subprocess.run(command, env=hub.environment(tmp_path))
"""

import contextlib
import hashlib
import json
import os
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

SIGNATURE = "signed-5ecret"


def is_large(name: str) -> bool:
    return name.endswith((".safetensors", ".bin", ".parquet"))


def git_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def etag_of(name: str, content: bytes) -> str:
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_id(content)


@dataclass
class Repo:
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)
    gated: bool = False
    private: bool = False


@dataclass
class Request:
    server: str  # "hub" or "storage".
    method: str
    path: str
    headers: dict[str, str]
    body_bytes: int = 0  # How much of a file was sent in answer.
    content: bytes = b""  # What came with it.


@dataclass
class Fault:
    """Spoils the next `times` answers to requests whose path holds `path`."""

    path: str
    method: str = "GET"
    server: str | None = None
    times: int = 1
    status: int | None = None  # Replaces the answer.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None  # Replaces the body.
    cut_after: int | None = None  # Drops the connection after this many bytes of the body,
    stall: bool = False  # but not before the mock's `release` is set.
    ignore_range: bool = False


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    is_file: bool = False


class MockHub:
    """With `mirror`, it acts like a plain proxy: no redirects and no error codes."""

    def __init__(self, mirror: bool = False, tls: ssl.SSLContext | None = None):
        self.mirror = mirror
        self.repos: dict[str, Repo] = {}
        self.tokens: dict[str, bool] = {}  # Valid tokens, and whether each may read gated and private repos.
        self.page_size = 1000  # Of a tree's entries.
        self.faults: list[Fault] = []
        self.refuses_ids_in: set[str] = set()  # Of "revision", "tree" and "resolve": there it knows only refs.
        self.names_commits = True  # Whether a file's answer has X-Repo-Commit.
        self.names_xet_hashes = False  # In a tree. Xet storage itself is not mocked.
        self.after_answer = lambda request: None  # Runs before the answer is sent.
        self.requests: list[Request] = []
        self.release = threading.Event()
        self._lock = threading.Lock()
        self._servers: list[ThreadingHTTPServer] = []
        self.endpoint = self._serve("hub", tls)
        self.storage = self._serve("storage", tls)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.release.set()
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def publish(self, repo_id: str, files: dict[str, bytes], ref: str = "main") -> str:
        """Points `ref` at a new commit of `files`, and returns the commit."""
        repo = self.repos.setdefault(repo_id, Repo())
        commit = git_id(f"{repo_id} {len(repo.commits)}".encode())
        repo.commits[commit] = dict(files)
        repo.refs[ref] = commit
        return commit

    def publish_folder(self, repo_id: str, folder: Path) -> str:
        files = [path for path in folder.rglob("*") if path.is_file()]
        return self.publish(repo_id, {str(path.relative_to(folder)): path.read_bytes() for path in files})

    def environment(self, home: Path) -> dict[str, str]:
        """This process's environment without the user's hub settings and proxies, aimed at the mock."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "HUGGING", "TRANSFORMERS_OFFLINE")) and not name.lower().endswith("_proxy")
        }
        return kept | {"HF_ENDPOINT": self.endpoint, "HF_HOME": str(home), "HF_HUB_DISABLE_TELEMETRY": "1"}

    def bytes_sent(self, path: str = "") -> int:
        """File bytes sent for the paths that hold `path`."""
        return sum(request.body_bytes for request in self.requests if path in request.path)

    def _serve(self, name: str, tls: ssl.SSLContext | None) -> str:
        mock = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                mock._handle(name, self)

            do_HEAD = do_POST = do_PUT = do_GET

            def handle(self):
                with contextlib.suppress(OSError):  # Clients hang up on bad answers.
                    super().handle()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def _take_fault(self, request: Request) -> Fault:
        with self._lock:
            for fault in self.faults:
                aimed = fault.method == request.method and fault.server in (None, request.server)
                if aimed and fault.times > 0 and fault.path in request.path:
                    fault.times -= 1
                    return fault
        return Fault("")

    def _handle(self, server: str, handler: BaseHTTPRequestHandler):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        request = Request(server, handler.command, handler.path, headers)
        request.content = handler.rfile.read(int(headers.get("content-length", 0)))
        fault = self._take_fault(request)
        answer = Answer(fault.status) if fault.status else self._answer(request)
        if fault.body is not None:
            answer.body = fault.body
        if answer.is_file and "range" in headers and not fault.ignore_range:
            first, last = headers["range"].removeprefix("bytes=").split("-")
            size = len(answer.body)
            start, end = int(first), int(last) + 1 if last else size
            answer.status, answer.body = 206, answer.body[start:end]
            answer.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"

        if not self.names_commits:
            answer.headers.pop("X-Repo-Commit", None)
        self.after_answer(request)
        body = answer.body[: fault.cut_after] if request.method != "HEAD" else b""
        request.body_bytes = len(body) if answer.is_file else 0
        self.requests.append(request)
        handler.send_response(answer.status)
        for name, value in ({"Content-Length": str(len(answer.body))} | answer.headers | fault.headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)
        if fault.stall:
            self.release.wait()
        if fault.cut_after is not None:
            handler.close_connection = True

    def _error(self, status: int, code: str | None = None, message: str = "Refused") -> Answer:
        headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
        return Answer(status, {} if self.mirror else headers, message.encode())

    def _answer(self, request: Request) -> Answer:
        url = urlsplit(request.path)
        parts = [unquote(part) for part in url.path.split("/")[1:]]
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        # A data set's addresses are a model's with "datasets" in the place of "models", or in front.
        prefix = "datasets/" if "datasets" in parts[:3] else ""
        if prefix:
            at = parts.index("datasets")
            parts[at : at + 1] = ["models"] if at else []
        match request.server, parts:
            case "storage", [owner, name, commit, *path] if SIGNATURE in url.query:
                content = self.repos[f"{prefix}{owner}/{name}"].commits[commit]["/".join(path)]
                return Answer(200, {"ETag": '"not-the-checksum"'}, content, is_file=True)
            case "hub", ["api", "models", owner, name]:
                kind, revision, path = "revision", "main", []
            case "hub", ["api", "models", owner, name, ("revision" | "tree") as kind, revision]:
                path = []
            case "hub", ["api", "resolve-cache", "models", owner, name, revision, *path]:
                kind = "content"
            case "hub", [owner, name, "resolve", revision, *path]:
                kind = "resolve"
            case _:
                return Answer(404)
        return self._repo_answer(kind, f"{prefix}{owner}/{name}", revision, "/".join(path), token, url)

    def _tree_page(self, files: dict[str, bytes], url: SplitResult, masked: bool) -> Answer:
        query = parse_qs(url.query)
        folders = {str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]}
        entries = [{"type": "directory", "path": folder, "size": 0, "oid": "0" * 40} for folder in sorted(folders)]
        entries += [tree_entry(*item) for item in files.items()]
        for entry in entries:
            if self.names_xet_hashes and "lfs" in entry:
                entry["xetHash"] = "*" * 64 if masked else entry["lfs"]["oid"][::-1]
        recursive = query.get("recursive", [""])[0].lower() in ("true", "1")
        entries = [entry for entry in entries if recursive or "/" not in entry["path"]]
        start = int(query.get("cursor", ["0"])[0])
        end = start + self.page_size
        link = f'<{self.endpoint}{url.path}?recursive={recursive}&cursor={end}>; rel="next"'
        return Answer(200, {"Link": link} if end < len(entries) else {}, json.dumps(entries[start:end]).encode())

    def _repo_answer(self, kind: str, repo_id: str, revision: str, name: str, token: str, url: SplitResult) -> Answer:
        if token and token not in self.tokens:
            return self._error(401, message="Invalid credentials in Authorization header")
        repo, allowed = self.repos.get(repo_id), self.tokens.get(token, False)
        if repo is None or (repo.private and not allowed):
            return self._error(404, "RepoNotFound") if token or self.mirror else self._error(401)
        commit = repo.refs.get(revision, revision)
        if commit not in repo.commits or (commit == revision and kind in self.refuses_ids_in):
            return self._error(404, "RevisionNotFound")

        files = repo.commits[commit]
        if kind == "revision":
            info = {
                "id": repo_id,
                "sha": commit,
                "private": repo.private,
                "siblings": [{"rfilename": file} for file in files],
            }
            return Answer(200, body=json.dumps(info).encode())
        if kind == "tree":
            return self._tree_page(files, url, masked=repo.gated and not allowed)
        if repo.gated and not allowed:
            return self._error(403 if token else 401, "GatedRepo")
        if name not in files:
            answer = self._error(404, "EntryNotFound")
            answer.headers["X-Repo-Commit"] = commit
            return answer

        etag = f'"{etag_of(name, files[name])}"'
        if kind == "content" or self.mirror:
            return Answer(200, {"ETag": etag, "X-Repo-Commit": commit}, files[name], is_file=True)
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": etag}
        path = f"{repo_id}/{commit}/{quote(name)}"
        if not is_large(name):
            inner = path if repo_id.startswith("datasets/") else f"models/{path}"
            return Answer(307, headers | {"Location": f"/api/resolve-cache/{inner}"}, b"Redirecting")
        headers |= {
            "X-Linked-Size": str(len(files[name])),
            "Location": f"{self.storage}/{path}?s={SIGNATURE}",
        }
        return Answer(302, headers, b"Redirecting")


def tree_entry(name: str, content: bytes) -> dict:
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_id(content)}
    if is_large(name):
        entry["lfs"] = {"oid": etag_of(name, content), "size": len(content), "pointerSize": 130}
    return entry
