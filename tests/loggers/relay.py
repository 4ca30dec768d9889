"""Stands between a logger and the real MLflow server, to be away, slow or strict. Usage: relay.py FOLDER [OPTIONS]

It writes its address to FOLDER/address, and a line for each request to FOLDER/requests. FOLDER/mode may say:

down        it answers 503
silent      it never answers
forgetful   it passes requests on, but drops the answers
picky       it answers 400 to metrics whose name has "squared" in it
busy        it answers 429, and asks for a pause of 30 seconds
moved       it answers 308
misnamed    it passes requests on under a host name that the server does not allow
echo        it answers 400, and repeats the credentials in several spellings"""

import argparse
import base64
import http.client
import json
import os
import ssl
import subprocess
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--latency", type=float, default=0)
parser.add_argument("--authorization")
parser.add_argument("--tls", action="store_true")
options = parser.parse_args()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mode = (options.folder / "mode").read_text() if (options.folder / "mode").exists() else ""
        credentials = self.headers.get("Authorization", "")
        with (options.folder / "requests").open("a") as requests:
            print(self.command, self.path, f"[{credentials}]", self.headers["X-MLFLOW-WORKSPACE"], file=requests)
        time.sleep(60 if mode == "silent" else options.latency)
        if mode == "down":
            return self.answer(503, b"away")
        if mode == "picky" and b"squared" in body:
            return self.refuse("not now")
        if mode == "busy":
            return self.answer(429, b"slow down", b"Retry-After: 30\r\n")
        if mode == "moved":
            return self.answer(308, b"", b"Location: https://127.0.0.2:1/new%s\r\n" % self.path.encode())
        if mode == "echo":
            pair = base64.b64decode(credentials.removeprefix("Basic ")).decode()
            return self.refuse(f"\x1b[2J{credentials} {pair} {quote(pair, safe=':')}")
        if options.authorization not in (None, self.headers["Authorization"]):
            return self.answer(401, str(self.headers).encode())
        server = http.client.HTTPConnection(os.environ["FULMEN_MLFLOW_URI"].removeprefix("http://"), timeout=60)
        headers = {"Content-Type": self.headers.get("Content-Type", "")}
        server.request(self.command, self.path, body, headers | ({"Host": "other"} if mode == "misnamed" else {}))
        reply = server.getresponse()
        self.close_connection = mode == "forgetful" and self.path.endswith(("runs/create", "log-batch"))
        return None if self.close_connection else self.answer(reply.status, reply.read())

    def answer(self, status, body, headers=b""):
        self.wfile.write(b"HTTP/1.1 %d -\r\n%sContent-Length: %d\r\n\r\n%s" % (status, headers, len(body), body))

    def refuse(self, message):
        self.answer(400, json.dumps({"error_code": "INVALID_PARAMETER_VALUE", "message": message}).encode())

    do_GET = do_POST = do_PUT = relay


relay = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
if options.tls:
    key, certificate = options.folder / "key.pem", options.folder / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=relay -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    relay.socket = context.wrap_socket(relay.socket, server_side=True)
(options.folder / "draft").write_text(f"http{'s' if options.tls else ''}://127.0.0.1:{relay.server_port}")
(options.folder / "draft").rename(options.folder / "address")
relay.serve_forever()
