"""Stands between a logger and the real MLflow server, to be away, slow or strict. Usage: relay.py FOLDER [OPTIONS]

It writes its address to FOLDER/address. While FOLDER/mode says "down" it answers 503, with "silent" it never answers,
and with "forgetful" it passes requests on but drops the answers."""

import argparse
import http.client
import os
import ssl
import subprocess
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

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
        time.sleep(60 if mode == "silent" else options.latency)
        if mode == "down":
            return self.answer(503, b"away")
        if options.authorization not in (None, self.headers["Authorization"]):
            return self.answer(401, str(self.headers).encode())
        server = http.client.HTTPConnection(os.environ["FULMEN_MLFLOW_URI"].removeprefix("http://"), timeout=60)
        server.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
        reply = server.getresponse()
        self.close_connection = mode == "forgetful" and self.path.endswith(("runs/create", "log-batch"))
        return None if self.close_connection else self.answer(reply.status, reply.read())

    def answer(self, status, body):
        self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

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
