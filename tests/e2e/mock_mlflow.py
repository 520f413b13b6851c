"""The few calls of MLflow's REST API that peftrun makes, on loopback. test_real_trackers.py uses the real server."""

import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def without_trackers():
    """Unsets the user's own trackers and proxies."""
    return {
        name: None for name in os.environ if name.startswith(("MLFLOW_", "WANDB_")) or name.lower().endswith("_proxy")
    }


class MockMlflow:
    def __init__(self):
        self.runs = []
        self.logins = set()
        # Gives a call's fate: None, "refuse", "hang", or "lose" for one that is carried out and not answered.
        self.fate = lambda call, arguments: None
        self._closed = threading.Event()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(OSError):
                    mock._handle(self)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _handle(self, handler):
        call = handler.path.removeprefix("/api/2.0/mlflow/").split("?")[0]
        arguments = json.loads(handler.rfile.read(int(handler.headers.get("Content-Length", 0))) or "{}")
        self.logins.add(handler.headers["Authorization"])
        fate = self.fate(call, arguments)
        if fate == "hang":
            self._closed.wait()
            return
        echo = {"error_code": "UNAUTHENTICATED", "message": str(handler.headers)}
        answer = echo if fate == "refuse" else self._answer(call, arguments)
        if fate != "lose":
            handler.send_response(401 if fate else 200)
            handler.end_headers()
            handler.wfile.write(json.dumps(answer).encode())

    def _answer(self, call, arguments):
        def described(run):
            latest = {metric["key"]: metric for metric in run["metrics"]}
            info = {"run_id": str(self.runs.index(run)), "status": run["status"]}
            return {"info": info, "data": {"metrics": list(latest.values()), "params": run["params"]}}

        match call:
            case "experiments/get-by-name":
                return {"experiment": {"experiment_id": "1"}}
            case "runs/search":
                wanted = {"key": "peftrun.tracking_id", "value": arguments["filter"].split("'")[1]}
                return {"runs": [described(run) for run in self.runs if wanted in run["tags"]]}
            case "runs/create":
                self.runs.append(arguments | {"status": "RUNNING", "metrics": [], "params": []})
                return {"run": described(self.runs[-1])}
            case "runs/update":
                self.runs[int(arguments["run_id"])]["status"] = arguments["status"]
            case "runs/log-batch":
                for kind in ("metrics", "params", "tags"):
                    self.runs[int(arguments["run_id"])][kind] += arguments.get(kind, [])
        return {}
