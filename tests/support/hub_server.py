"""A mock of the Hugging Face Hub API that `datasets` uses, served on loopback from a directory."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c" * 40
ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?")


def describe_entry(repo, path):
    info = {"type": "file" if path.is_file() else "directory", "size": path.stat().st_size}
    name = path.relative_to(repo).as_posix()
    return info | {"path": name, "oid": hashlib.sha1(name.encode()).hexdigest()}


class HubRequestHandler(BaseHTTPRequestHandler):
    def send_reply(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        headers |= {"Content-Length": len(content), "X-Repo-Commit": COMMIT}
        for name, value in (headers | {"ETag": hashlib.sha1(content).hexdigest()}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def do_GET(self):
        url = urlsplit(self.path)
        route = ROUTE.fullmatch(unquote(url.path))
        if not route or not (repo := self.server.repos / route[1]).exists():
            return self.send_reply({}, 404, **{"X-Error-Code": "RepoNotFound"})
        action, path = route[2], repo / (route[3] or "")
        if not path.exists():
            return self.send_reply({}, 404, **{"X-Error-Code": "EntryNotFound"})
        if action == "resolve":
            return self.send_reply(path.read_bytes())
        if action == "paths-info":
            names = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.send_reply(
                [describe_entry(repo, repo / n) for n in names if (repo / n).exists()]
            )
        if action == "tree":
            entries = path.rglob("*") if "recursive=true" in url.query.lower() else path.iterdir()
            return self.send_reply([describe_entry(repo, entry) for entry in entries])
        names = [file.relative_to(repo).as_posix() for file in repo.rglob("*") if file.is_file()]
        files = [{"rfilename": name} for name in names]
        return self.send_reply({"id": route[1], "sha": COMMIT, "siblings": files})

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serve_local_hub(directory, monkeypatch):
    """Point both clients at the mock, and yield the directory that holds OWNER/NAME."""
    from datasets import config
    from huggingface_hub import constants

    server = ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler)
    server.repos, endpoint = directory / "repos", f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with monkeypatch.context() as patch:
        for module, name, value in [
            (constants, "ENDPOINT", endpoint),
            (constants, "HF_HUB_CACHE", str(directory / "hub-cache")),
            (constants, "HF_HUB_OFFLINE", False),
            (constants, "HF_HUB_DISABLE_TELEMETRY", True),
            (config, "HF_ENDPOINT", endpoint),
            (config, "HF_HUB_OFFLINE", False),
            (config, "HF_DATASETS_CACHE", directory / "datasets-cache"),
            (config, "DOWNLOADED_DATASETS_PATH", directory / "downloads"),
            (config, "USE_PARQUET_EXPORT", False),  # served by another server
        ]:
            patch.setattr(module, name, value)
        file_url = "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + file_url)
        patch.setattr("huggingface_hub.hf_api.api.endpoint", endpoint)
        try:
            yield server.repos
        finally:
            server.shutdown()
            server.server_close()
