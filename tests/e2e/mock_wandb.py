"""As much of a W&B server as its client needs to create, fill and resume a run, on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockWandb:
    def __init__(self):
        self.rows = {}  # Each run's history, by its id.
        self.exit_codes = []
        self.is_down = False
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
                self.send_response(503 if mock.is_down else 200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({} if mock.is_down else mock._answer(self.path, request)).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, request):
        if path.endswith("/file_stream"):
            lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.rows[path.split("/")[-2]] += [json.loads(line) for line in lines]
            self.exit_codes += [request["exitcode"]] if "exitcode" in request else []
            return {}
        query, name = request["query"], (request.get("variables") or {}).get("name")
        project = {"id": "1", "name": "peftrun", "entity": {"id": "1", "name": "me"}}
        if "upsertBucket" in query:
            self.rows.setdefault(name, [])
            return {"data": {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}}
        if "createRunFiles" in query:
            return {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}}
        if "RunResumeStatus" in query:
            return {"data": {"model": project | {"bucket": self._resumed(name) if name in self.rows else None}}}
        return {"data": {"viewer": {"id": "1", "entity": "me", "username": "me", "flags": "{}"}}}

    def _resumed(self, name):
        rows = self.rows[name]
        counts = {"historyLineCount": len(rows), "eventsLineCount": 0, "logLineCount": 0}
        tails = {"historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]), "eventsTail": "[]"}
        return (
            {"id": name, "name": name, "config": "{}", "summaryMetrics": "{}", "wandbConfig": '{"t": 1}'}
            | counts
            | tails
        )
