"""Runs the distribution project's registry with TLS, and with basic or token authentication."""

import base64
import contextlib
import json
import ssl
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import jwt

from harness.servers.registry import docker_registry
from tkm._common.certificates import issue
from tkm.testing._process import free_port

USER = "robot$ci"
PASSWORD = "s3cret:pässword"
REFRESH_TOKEN = "s3cret-refresh-token"
_BCRYPT_OF_PASSWORD = "$2b$04$9pq/7n9o1kBxmW03ExReJuYcFc7gqMTIGDtmq.89N15z9o8oVOU5G"


def auth(password=PASSWORD):
    return {"auth": base64.b64encode(f"{USER}:{password}".encode()).decode()}


@dataclass
class PrivateRegistry:
    host: str
    ca_file: Path

    def env(self, directory, config=None):
        """Returns the variables that give the CLI this Docker config. The default config logs in to the registry."""
        directory.mkdir(exist_ok=True)
        (directory / "config.json").write_text(json.dumps({"auths": {self.host: auth()}} if config is None else config))
        return {"DOCKER_CONFIG": str(directory), "TKM_REGISTRY_CA_FILE": str(self.ca_file)}


@contextlib.contextmanager
def private_registry(directory, scheme, address="127.0.0.1", authority=None):
    authority = authority or issue("registry CA")
    ca_file = authority.write(directory / "ca") / "tls.crt"
    tls = issue("registry", [address], issuer=authority).write(directory / "tls")
    (directory / "htpasswd").write_text(f"{USER}:{_BCRYPT_OF_PASSWORD}\n")
    with _token_service(authority, tls, address) as realm:
        settings = {
            "basic": {"htpasswd": {"realm": "test", "path": str(directory / "htpasswd")}},
            "token": {"token": {"realm": realm, "service": "test", "issuer": "test", "rootcertbundle": str(ca_file)}},
        }
        with docker_registry(directory, f"{address}:{free_port()}", tls=tls, auth=settings[scheme]) as host:
            yield PrivateRegistry(host, ca_file)


@contextlib.contextmanager
def _token_service(signer, tls, address):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers["Authorization"]
            self.answer(parse_qs(urlsplit(self.path).query), given and given == f"Basic {auth()['auth']}")

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.answer(form, form["refresh_token"] == [REFRESH_TOKEN])

        def answer(self, query, accepted):
            """Responds with a token. An anonymous caller's token grants no access."""
            scopes = [scope.split(":") for scope in query.get("scope", ()) if accepted]
            access = [{"type": kind, "name": name, "actions": actions.split(",")} for kind, name, actions in scopes]
            claims = {"iss": "test", "aud": "test", "sub": USER, "jti": str(uuid.uuid4()), "access": access}
            chain = ["".join(signer.certificate.decode().splitlines()[1:-1])]
            token = jwt.encode(claims | {"exp": int(time.time()) + 300}, signer.key, "ES256", {"x5c": chain})
            self.send_response(401 if accepted is False else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": token} if accepted is not False else {}).encode())

        def log_message(self, *_):
            pass

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
    with ThreadingHTTPServer((address, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"https://{address}:{server.server_port}/token"
        finally:
            server.shutdown()
