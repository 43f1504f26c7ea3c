"""Just enough of the Hub, on loopback, to push to and load from."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = r"([\w.-]+/[\w.-]+)"


class Repo:
    def __init__(self, private):
        self.private = private
        self.commits = {}
        self.commit({})

    def commit(self, files):
        self.files, self.sha = (
            files,
            hashlib.sha1(repr([list(self.commits), sorted(files)]).encode()).hexdigest(),
        )
        self.commits[self.sha] = files


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path, repos = urlsplit(self.path).path, self.server.repos
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            repos.setdefault(name, Repo(asked.get("private") or asked.get("visibility") == "private"))
            return self.reply({"url": f"{self.server.url}/{name}"})
        if "/preupload/" in path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply(
                {"files": [{"path": file["path"], **plain} for file in json.loads(body)["files"]]}
            )
        if found := re.match(f"/api/models/{REPO}/commit/", path):
            repo = repos[found[1]]
            files = dict(repo.files)
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            repo.commit(files)
            return self.reply(
                {"commitUrl": f"{self.server.url}/{found[1]}/commit/{repo.sha}", "commitOid": repo.sha}
            )
        return self.reply({})

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        found = re.match(f"(?:/api/models)?/{REPO}(?:/(resolve|revision|tree)/([^/]+)/?(.*))?$", path)
        if not found or (repo := self.server.repos.get(found[1])) is None:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        name, action, revision, file = found.groups()
        sha = repo.sha if revision in (None, "main") else revision
        if (files := repo.commits.get(sha)) is None:
            return self.reply({}, 404, X_Error_Code="RevisionNotFound")
        if action in (None, "revision"):
            siblings = [{"rfilename": f} for f in files]
            return self.reply({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})
        if action == "tree" and not file:
            return self.reply(
                [{"type": "file", "path": f, "size": len(c), "oid": f} for f, c in files.items()]
            )
        if (content := files.get(file)) is None:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        return self.reply(content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=sha)

    do_HEAD = do_GET


@contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def environment(hub, home):
    """For a process that talks to this Hub and no other."""
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN": "hf_test",
        "HF_HUB_DISABLE_XET": "1",
    }
