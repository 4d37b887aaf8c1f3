"""Plays Cloud Storage's JSON API on loopback, for the real gcsfs, with the one bucket `b`."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Storage(ThreadingHTTPServer):
    """`fault(verb, name)` may give a status to answer with, or "drop" to close the connection.

    The verbs are list, get, put and delete.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.fault = {}, lambda verb, name: None

    def names(self, prefix=""):
        return sorted(name for name in list(self.objects) if name.startswith(prefix))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, objects = dict(parse_qsl(url.query)), self.server.objects
        bucket, name = re.search(r"/v1/b/([^/]+)/o/?(.*)", url.path).groups()
        name, verb = unquote(name), self.command.lower()
        if verb == "post":
            body = self.rfile.read(int(self.headers["Content-Length"]))
            boundary = self.headers.get_param("boundary").encode()
            parts = [part.split(b"\n\n", 1)[1][:-1] for part in body.split(b"--" + boundary)[1:3]]
            verb, name = "put", json.loads(parts[0])["name"]
        elif not name:
            verb, name = "list", query.get("prefix", "")

        if fault := self.server.fault(verb, name):
            return None if fault == "drop" else self.refuse(fault)
        if bucket != "b" or (verb in ("get", "delete") and name not in objects):
            return self.refuse(404)
        if verb == "list":
            return self.answer(self.listing(name, query.get("delimiter")))
        if verb == "put":
            objects[name] = parts[1]
            return self.answer({"name": name, "size": str(len(parts[1]))})
        if verb == "delete":
            del objects[name]
            return self.answer(b"", 204)
        assert query["alt"] == "media"
        return self.answer(objects[name])

    do_POST = do_DELETE = do_GET

    def listing(self, prefix, delimiter):
        items, prefixes = [], set()
        for name in self.server.names(prefix):
            if delimiter and (end := name.find(delimiter, len(prefix))) >= 0:
                prefixes.add(name[: end + 1])
            else:
                size = len(self.server.objects.get(name, b""))
                items.append({"bucket": "b", "name": name, "size": str(size)})
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}

    def refuse(self, status):
        self.answer({"error": {"code": status, "message": self.responses[status][0]}}, status)

    def answer(self, content, status=200):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
