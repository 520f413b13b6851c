"""The mock hub with the calls that write. test_push.py holds it to what huggingface_hub sends and expects."""

import base64
import hashlib
import json
from urllib.parse import urlsplit

from mock_hub import SIGNATURE, Answer, MockHub, Request, etag_of, is_large

TOKEN = "hf_mayWrite5ecret"


def json_answer(value: dict, status: int = 200) -> Answer:
    return Answer(status, {"Content-Type": "application/json"}, json.dumps(value).encode())


class WritableHub(MockHub):
    """`TOKEN` is that of the account "me", and may write there alone."""

    def __init__(self):
        super().__init__()
        self.tokens[TOKEN] = True
        self.part_bytes = 1 << 30  # A larger file goes in parts.
        self.objects: dict[str, bytes] = {}  # By SHA-256.
        self._parts: dict[tuple[str, int], bytes] = {}

    def files(self, repo_id: str) -> dict[str, bytes]:
        repo = self.repos[repo_id]
        return {name: content for name, content in repo.commits[repo.refs["main"]].items() if name != ".gitattributes"}

    def bytes_stored(self) -> int:
        return sum(len(request.content) for request in self.requests if request.server == "storage")

    def _answer(self, request: Request) -> Answer:
        url = urlsplit(request.path)
        parts = url.path.split("/")[1:]
        if request.method in ("GET", "HEAD") and parts != ["api", "whoami-v2"]:
            return super()._answer(request)
        if SIGNATURE in url.query:
            return self._signed(request, parts)
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return json_answer({"error": f"Invalid credentials: {request.headers.get('authorization')}"}, 401)
        lines = [json.loads(line) for line in request.content.splitlines()]
        match request.method, parts:
            case "GET", ["api", "whoami-v2"]:
                return json_answer({"name": "me"})
            case "POST", ["api", "validate-yaml"]:
                if "base_model: /" in lines[0]["content"]:
                    return json_answer({"errors": [{"message": '"base_model" is not valid'}]}, 400)
                return json_answer({})
            case "POST", ["api", "repos", "create"]:
                return self._create(lines[0])
            case "PUT", ["api", "models", "me", name, "settings"]:
                self.repos[f"me/{name}"].private = lines[0]["visibility"] == "private"
                return json_answer({})
            case "POST", ["api", "models", "me", name, "preupload", "main"]:
                return json_answer({"files": [self._mode(f"me/{name}", file) for file in lines[0]["files"]]})
            case "POST", ["me", name, "info", "lfs", "objects", "batch"] if name.endswith(".git"):
                assert request.headers["content-type"] == "application/vnd.git-lfs+json"
                return json_answer({"objects": [self._actions(item) for item in lines[0]["objects"]]})
            case "POST", ["verify"]:
                return Answer(200 if len(self.objects.get(lines[0]["oid"], b"")) == lines[0]["size"] else 404)
            case "POST", ["api", "models", "me", name, "commit", "main"]:
                assert request.headers["content-type"] == "application/x-ndjson"
                return self._commit(f"me/{name}", lines)
        return Answer(404)

    def _create(self, wanted: dict) -> Answer:
        repo_id = f"{wanted['organization'] or 'me'}/{wanted['name']}"
        if not repo_id.startswith("me/"):
            return json_answer({"error": "You don't have the rights to create a model under this namespace"}, 403)
        if repo_id in self.repos:
            return json_answer({"error": "You already created this repo", "url": f"{self.endpoint}/{repo_id}"}, 409)
        self.publish(repo_id, {".gitattributes": b"*.safetensors filter=lfs"})
        self.repos[repo_id].private = wanted.get("visibility") == "private"
        return json_answer({"url": f"{self.endpoint}/{repo_id}"})

    def _mode(self, repo_id: str, file: dict) -> dict:
        name, present = file["path"], self.files(repo_id)
        assert len(base64.b64decode(file["sample"])) == min(file["size"], 512)
        mode = {"path": name, "uploadMode": "lfs" if is_large(name) else "regular", "shouldIgnore": False}
        return mode | ({"oid": etag_of(name, present[name])} if name in present else {})

    def _actions(self, item: dict) -> dict:
        oid = item["oid"]
        if oid in self.objects:
            return item
        upload = {"href": f"{self.storage}/whole/{oid}?s={SIGNATURE}"}
        if item["size"] > self.part_bytes:
            numbers = range(1, -(-item["size"] // self.part_bytes) + 1)
            header = {str(number): f"{self.storage}/part/{oid}/{number}?s={SIGNATURE}" for number in numbers}
            header["chunk_size"] = str(self.part_bytes)
            upload = {"href": f"{self.endpoint}/complete?s={SIGNATURE}", "header": header}
        return item | {"actions": {"upload": upload, "verify": {"href": f"{self.endpoint}/verify"}}}

    def _signed(self, request: Request, parts: list[str]) -> Answer:
        match request.method, parts:
            case "PUT", ["part", oid, number]:
                self._parts[oid, int(number)] = request.content
                return Answer(200, {"ETag": f'"{oid}-{number}"'})
            case "PUT", ["whole", oid]:
                content = request.content
            case "POST", ["complete"]:
                body = json.loads(request.content)
                oid = body["oid"]
                assert all(part["etag"] == f'"{oid}-{part["partNumber"]}"' for part in body["parts"])
                content = b"".join(self._parts[oid, part["partNumber"]] for part in body["parts"])
            case _:
                return Answer(404)
        if hashlib.sha256(content).hexdigest() != oid:
            return Answer(400)
        self.objects[oid] = content
        return Answer(200)

    def _commit(self, repo_id: str, lines: list[dict]) -> Answer:
        assert lines[0]["key"] == "header" and lines[0]["value"]["summary"]
        files = self.files(repo_id)
        for line in lines[1:]:
            match line["key"], line["value"]:
                case "file", {"path": path, "encoding": "base64", "content": content} if not is_large(path):
                    files[path] = base64.b64decode(content, validate=True)
                case "lfsFile", {"path": path, "algo": "sha256", "oid": oid} if oid in self.objects:
                    files[path] = self.objects[oid]
                case "deletedFile", {"path": path} if path in files:
                    del files[path]
                case _:
                    return json_answer({"error": f"Bad operation: {line['key']}"}, 400)
        commit = self.publish(repo_id, files)
        return json_answer({"commitOid": commit, "commitUrl": f"{self.endpoint}/{repo_id}/commit/{commit}"})
