"""Prints as JSON what the real clients read back. It runs in the Python of scripts/env/trackers.yaml."""

import json
import struct
import sys
from pathlib import Path


def mlflow_runs(experiment):
    import mlflow

    client = mlflow.MlflowClient()
    for run in client.search_runs([client.get_experiment_by_name(experiment).experiment_id], order_by=["start_time"]):
        history = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
        has_table = "mlflow.loggedArtifacts" in run.data.tags
        yield {
            "name": run.info.run_name,
            "status": run.info.status,
            "settings": run.data.params,
            "metrics": {key: sorted([each.step, each.value] for each in points) for key, points in history.items()},
            "answers": mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/answers.json") if has_table else None,
        }


def records_of(file):
    """LevelDB's log format, after a header of 7 bytes: pieces that never cross a block of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, whole = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if -place % 32768 in range(1, 7):
            place += -place % 32768
            continue
        _, size, kind = struct.unpack_from("<IHB", content, place)
        whole += content[place + 7 : place + 7 + size]
        place += 7 + size
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def wandb_runs(folder):
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        run = {"metrics": {}, "answers": [json.loads(path.read_text()) for path in file.parent.rglob("*.table.json")]}
        for record in records_of(file):
            if record.HasField("run"):
                run |= {"id": record.run.run_id, "name": record.run.display_name, "group": record.run.run_group}
                run |= {"project": record.run.project, "settings": values(record.run.config.update)}
            elif record.HasField("exit"):
                run["exit_code"] = record.exit.exit_code
            elif record.HasField("history"):
                row = values(record.history.item)
                for key, value in row.items():
                    run["metrics"].setdefault(key, []).append([row["train/global_step"], value])
        yield run


if __name__ == "__main__":
    print(json.dumps(list({"mlflow": mlflow_runs, "wandb": wandb_runs}[sys.argv[1]](sys.argv[2]))))
