"""A stand-in for W&B's server on loopback, and a reader of the files that the real client writes."""

import base64
import gzip
import hashlib
import json
import re
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BLOCK, HEADER = 32768, 7
ENDS_A_RECORD = (1, 4)


@dataclass
class Logged:
    id: str
    group: str
    config: dict
    history: list
    artifacts: list
    exit_code: int | None
    is_preempting: bool

    def curve(self, name):
        return [row[name] for row in self.history if name in row]


def logged_runs(folder):
    """One for each start of the client in that run folder, oldest first."""
    files = [path for path in folder.glob("wandb/*run-*/*.wandb") if not path.parent.is_symlink()]
    return [_read(path) for path in sorted(files, key=lambda path: path.stat().st_mtime_ns)]


def _read(path):
    def of(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    records = list(_records(path.read_bytes()))
    run = of("run")[0]
    config = values(item for change in (run.config, *of("config")) for item in change.update)
    history = [values(row.item) for row in of("history")]
    exit_code = next((record.exit_code for record in of("exit")), None)
    return Logged(run.run_id, run.run_group, config, history, of("artifact"), exit_code, bool(of("preempting")))


def _records(content):
    """The file is a LevelDB log: chunks with a checksum, a length and a kind, which never cross a block's end."""
    from wandb.proto.wandb_internal_pb2 import Record

    position, pending = HEADER, b""
    while position + HEADER <= len(content):
        if (left := -position % BLOCK) < HEADER:
            position += left
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + HEADER : (position := position + HEADER + length)]
        if kind in ENDS_A_RECORD:
            yield Record.FromString(pending)
            pending = b""


class Server(ThreadingHTTPServer):
    """It serves `checkpoint` as every artifact, and hands `trials` to an agent. With `is_down` it answers 503."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.streamed, self.trials, self.sweep, self.checkpoint = [], [], [], "{}", b""
        self.is_down, self.fails_after_start = False, False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def variables_of(self, operation):
        return [variables for name, variables in self.calls if name == operation]

    def history(self):
        """The lines that were streamed, each at its offset: a run that starts from 0 again overwrites its past."""
        parts = [part for request in self.streamed if (part := request.get("files", {}).get("wandb-history.jsonl"))]
        lines = {n: line for part in parts for n, line in enumerate(part["content"], part["offset"])}
        return [lines[n] for n in sorted(lines)]

    def answer(self, operation, variables):
        """All that the client may ask for, in one tree. It ignores what it did not ask for."""
        project = {"id": "p", "internalId": "p", "name": "medanno", "entity": {"id": "e", "name": "team"}}
        collection = {"__typename": "ArtifactSequence", "name": "model", "project": project}
        empty = ("description", "metadata", "historyStep", "commitHash", "updatedAt")
        artifact = {
            **dict.fromkeys(empty), "__typename": "Artifact", "id": "a", "artifactSequence": collection, "versionIndex": 0,
            "artifactType": {"name": "model"}, "ttlDurationSeconds": -1, "ttlIsInherited": True, "tags": [], "aliases": [],
            "state": "COMMITTED", "size": len(self.checkpoint), "digest": hashlib.md5(self.checkpoint).hexdigest(),
            "fileCount": 1, "createdAt": "2025-01-01T00:00:00", "currentManifest": {"file": {"directUrl": f"{self.url}/manifest"}},
        }  # fmt: skip
        file = {"__typename": "File", "name": "model.ckpt", "directUrl": f"{self.url}/model.ckpt"}
        membership = {
            "__typename": "ArtifactCollectionMembership", "id": "m", "versionIndex": 0, "createdAt": artifact["createdAt"],
            "aliases": [], "artifactCollection": collection, "artifact": artifact,
            "files": {"pageInfo": {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}, "edges": [{"node": file}]},
        }  # fmt: skip
        project = {
            **project, "artifactCollectionMembership": membership, "artifactCollection": {**collection, "artifactMembership": membership},
            "sweep": {"id": "s", "name": "sweep1", "state": "RUNNING", "config": self.sweep, "runs": {"edges": []}},
        }  # fmt: skip
        run = {"id": "r", "name": variables.get("name"), "project": project, "historyLineCount": 0}
        past = (lines := self.history()) and {
            **run, "historyLineCount": len(lines), "historyTail": json.dumps(lines[-1:]), "eventsLineCount": 0,
            "logLineCount": 0, "eventsTail": "[]", "summaryMetrics": "{}", "config": "{}", "tags": [], "wandbConfig": '{"t": 1}',
        }  # fmt: skip
        trials = [self.trials.pop(0)] if operation == "Heartbeat" and self.trials else []
        return {
            "viewer": {"id": "u", "entity": "team", "username": "team", "flags": "{}", "teams": {"edges": []}},
            "serverInfo": {"features": []}, "project": project, "model": {"bucket": past or None}, "artifact": artifact,
            "upsertBucket": {"bucket": run, "inserted": True}, "createRunFiles": {"runID": "r", "uploadHeaders": [], "files": []},
            "createAgent": {"agent": {"id": "agent"}}, "agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(trials)},
            "useArtifact": {"artifact": artifact},
        }  # fmt: skip


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.checkpoint
        entry = {"digest": base64.b64encode(hashlib.md5(content).digest()).decode(), "size": len(content)}
        manifest = {
            "version": 1,
            "storagePolicy": "wandb-storage-policy-v1",
            "storagePolicyConfig": {},
            "contents": {"model.ckpt": entry},
        }
        self._send(json.dumps(manifest).encode() if self.path == "/manifest" else content)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        if self.path.endswith("file_stream"):
            self.server.streamed.append(request)
            return self._send(b"{}")
        operation, variables = (
            re.search(r"(?:query|mutation) *(\w*)", request["query"])[1],
            request.get("variables") or {},
        )
        self.server.calls.append((operation, variables))
        self._send(json.dumps({"data": self.server.answer(operation, variables)}).encode())
        self.server.is_down |= self.server.fails_after_start and operation == "UpsertBucket"

    def _send(self, content):
        self.send_response(503 if self.server.is_down else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
