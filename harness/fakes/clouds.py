"""Stand-ins for the token services of AWS, Google Cloud and Azure, and for their logins in front of a real registry.

One server on loopback plays all of them. It is also the HTTPS proxy of the processes under test, which lets it answer
for host names under the reserved domain .test. The vendors' real libraries talk to it.

An account is the name of a ServiceAccount. `pusher` may push and pull, `puller` may pull, `nobody` may do neither, and
the token services refuse any other account.
"""

import base64
import http.client
import json
import os
import ssl
import threading
import time
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tkm._common.certificates import issue

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com.test"
ARTIFACT_REGISTRY = "europe-docker.pkg.dev.test"
ACR = "acme.azurecr.io.test"
ELSEWHERE = "registry.example.test"
"""A registry that no cloud runs."""
HOSTS = {
    "irsa": ECR,
    "eks-pod-identity": ECR,
    "gke": ARTIFACT_REGISTRY,
    "google-federation": ARTIFACT_REGISTRY,
    "aks": ACR,
}
"""The registry for each way in which a pod can get an identity."""

_ENTRA = "login.entra.test"
_ACCESS = {"pusher": ("pull", "push"), "puller": ("pull",), "nobody": ()}
_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")


class Clouds:
    def __init__(self, directory, registry):
        self.directory, self.upstream = directory, registry
        authority = issue("cloud CA")
        self.ca_file = authority.write(directory / "ca") / "tls.crt"
        pair = issue("cloud", [*HOSTS.values(), ELSEWHERE, _ENTRA], issuer=authority).write(directory / "tls")
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(pair / "tls.crt", pair / "tls.key")
        self.tokens = {}
        """The purpose and the account of each token that is valid."""
        self.logins = []
        """The account of each token that a cloud has issued to TKM."""
        self.hosts = set()
        """The hosts to which the proxy was asked to connect."""
        self.lifetime = 3600
        self.is_down = False
        self.is_public = False
        self.realm_host = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"clouds": self}))
        self.address = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not [host for host in self.hosts if not host.endswith(".test")]

    def issue(self, purpose, account):
        self.tokens[token := f"s3cret-{uuid.uuid4().hex}"] = purpose, account
        return token

    def static_login(self, account):
        """Returns a Docker configuration's entry for ECR, as a job that refreshes pull secrets would write it."""
        return {"username": "AWS", "password": self.issue(ECR, account)}

    def env(self, way=None, account="pusher"):
        """Returns the environment of a pod with this identity, or with none. Every endpoint in it is this server."""
        url = f"http://{self.address}"
        site = str(Path(__file__).parent / "cloud_site")
        common = dict.fromkeys(_PROXY_VARIABLES, url) | {
            "NO_PROXY": "",
            "no_proxy": "",
            "PYTHONPATH": os.pathsep.join([site, str(Path(__file__).parents[2])]),
            "TKM_REGISTRY_CA_FILE": str(self.ca_file),
            "HOME": str(self.directory),
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{url}/node",
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_MTLS_MODE": "none",
            # The real server knows a pod by its IP address. This one takes the account from the path.
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), f"{self.address}/gke/{account}"),
            "AZURE_AUTHORITY_HOST": f"https://{_ENTRA}/",
        }
        (token := self.directory / f"{account}.jwt").write_text(f"eyJ.{account}")
        (federation := self.directory / f"{account}.json").write_text(
            json.dumps(
                {
                    "type": "external_account",
                    "audience": "identitynamespace:acme",
                    "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
                    "token_url": f"{url}/v1/token",
                    "credential_source": {"file": str(token)},
                }
            )
        )
        identities = {
            None: {},
            "irsa": {"AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/tkm", "AWS_WEB_IDENTITY_TOKEN_FILE": str(token)},
            "eks-pod-identity": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/v1/credentials",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(token),
            },
            "gke": {"NO_GCE_CHECK": "false"},
            "google-federation": {"GOOGLE_APPLICATION_CREDENTIALS": str(federation)},
            "aks": {"AZURE_CLIENT_ID": "client", "AZURE_TENANT_ID": "tenant", "AZURE_FEDERATED_TOKEN_FILE": str(token)},
        }
        return common | identities[way]


class _Handler(BaseHTTPRequestHandler):
    clouds: Clouds
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except OSError:  # The client was killed, or it did not trust the certificate.
            self.connection.close()

    def do_CONNECT(self):
        self.clouds.hosts.add(self.path.rpartition(":")[0])
        self.reply(200)
        self.request = self.clouds.tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def serve(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.host, url = self.headers["Host"], urlsplit(self.path)
        self.route = url.path
        self.form = dict(parse_qsl(url.query or self.body.decode("latin-1")))
        self.authorization = self.headers["Authorization"] or ""
        if url.scheme:
            self.reply(502, "a request in plain HTTP came through the proxy")
        elif self.host not in (self.clouds.address, _ENTRA):
            self.registry()
        elif self.clouds.is_down:
            self.reply(400, {"error": "invalid_request", "error_description": "the service is down"})
        elif self.host == _ENTRA:
            self.entra()
        elif self.route.startswith("/gke/") or self.route == "/v1/token":
            self.google()
        else:
            self.aws()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def reply(self, status, content=b"", headers=None):
        headers = dict(headers or {})
        if isinstance(content, dict):
            content, headers["Content-Type"] = json.dumps(content), "application/json"
        content = content.encode() if isinstance(content, str) else content
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def holder(self, purpose, token):
        """Returns the account to which the token was issued for this purpose, or None."""
        issued_for, account = self.clouds.tokens.get(token, (None, None))
        return account if issued_for == purpose else None

    def log_in(self, purpose, account):
        self.clouds.logins.append(account)
        return self.clouds.issue(purpose, account)

    def aws(self):
        expiry = time.time() + self.clouds.lifetime
        if self.headers["X-Amz-Target"] == "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken":
            account = self.holder("aws", self.headers["X-Amz-Security-Token"])
            if not (account and "/eu-west-1/ecr/aws4_request" in self.authorization):
                return self.reply(400, {"__type": "UnrecognizedClientException", "message": "bad signature"})
            token = base64.b64encode(f"AWS:{self.log_in(ECR, account)}".encode()).decode()
            return self.reply(200, {"authorizationData": [{"authorizationToken": token, "expiresAt": expiry}]})
        is_sts = self.form.get("Action") == "AssumeRoleWithWebIdentity"
        account = _subject(self.form["WebIdentityToken"] if is_sts else self.authorization)
        if not account:
            error = "<Code>AccessDenied</Code><Message>the role does not trust this account</Message>"
            return self.reply(403, f"<ErrorResponse><Error>{error}</Error></ErrorResponse>")
        session = self.clouds.issue("aws", account)
        until = datetime.fromtimestamp(time.time() + 3600, UTC).isoformat()
        keys = {"AccessKeyId": "ASIA", "SecretAccessKey": "s3cret", "Expiration": until}
        if not is_sts:
            return self.reply(200, keys | {"Token": session})
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": session}).items())
        result = (
            f"<AssumeRoleWithWebIdentityResult><Credentials>{fields}</Credentials></AssumeRoleWithWebIdentityResult>"
        )
        return self.reply(200, f"<AssumeRoleWithWebIdentityResponse>{result}</AssumeRoleWithWebIdentityResponse>")

    def google(self):
        flavor = {"Metadata-Flavor": "Google", "Content-Type": "application/text"}
        if self.route == "/v1/token":
            account = _subject(self.form["subject_token"])
        elif self.route.endswith("/token"):
            account = _subject(f"eyJ.{self.route.split('/')[2]}")
        elif "/service-accounts/" in self.route:
            return self.reply(200, {"email": "acme.svc.id.goog", "scopes": [], "aliases": ["default"]}, flavor)
        else:
            return self.reply(200, "acme", flavor)
        if not account:
            return self.reply(403, {"error": "denied", "error_description": "the role does not trust this account"})
        issued = {"access_token": self.log_in(ARTIFACT_REGISTRY, account), "expires_in": self.clouds.lifetime}
        return self.reply(200, issued, flavor)

    def entra(self):
        account = _subject(assertion := self.form["client_assertion"])
        wanted = "/tenant/oauth2/v2.0/token", "client", "https://containerregistry.azure.net/.default"
        if not account or (self.route, self.form["client_id"], self.form["scope"]) != wanted:
            description = f"the role does not trust this account, whose token is {assertion}"
            return self.reply(401, {"error": "invalid_client", "error_description": description})
        return self.reply(200, {"access_token": self.log_in("entra", account), "expires_in": self.clouds.lifetime})

    def registry(self):
        scheme, _, token = self.authorization.partition(" ")
        user, _, password = base64.b64decode(token).decode().partition(":") if scheme == "Basic" else ("", "", "")
        if self.route == "/oauth2/exchange":
            is_valid = (self.form["grant_type"], self.form["service"]) == ("access_token", ACR)
            return self.trade("refresh_token", ACR, is_valid and self.holder("entra", self.form["access_token"]))
        if self.route == "/oauth2/token":
            return self.trade("access_token", "bearer", self.holder(ACR, self.form.get("refresh_token")))
        if self.route == "/v2/token":
            account = user == "oauth2accesstoken" and self.holder(ARTIFACT_REGISTRY, password)
            return self.trade("token", "bearer", account if self.authorization else "nobody")
        account = (user == "AWS" and self.holder(ECR, password)) if self.host == ECR else self.holder("bearer", token)
        action = "pull" if self.command in ("GET", "HEAD") else "push"
        if action in _ACCESS.get(account, ()) or (self.clouds.is_public and action == "pull"):
            return self.forward()
        if account:
            return self.reply(403)
        realm = f"https://{self.clouds.realm_host or self.host}/{'oauth2' if self.host == ACR else 'v2'}/token"
        challenge = f'{"Basic" if self.host == ECR else "Bearer"} realm="{realm}",service="{self.host}"'
        return self.reply(401, headers={"WWW-Authenticate": challenge})

    def trade(self, field, purpose, account):
        return self.reply(200, {field: self.clouds.issue(purpose, account)}) if account else self.reply(401, {})

    def forward(self):
        connection = http.client.HTTPConnection(self.clouds.upstream)
        connection.request(self.command, self.path, self.body, dict(self.headers))
        with connection.getresponse() as response:
            kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
            self.reply(response.status, response.read(), kept)
        connection.close()


def _subject(service_account_token):
    account = service_account_token.removeprefix("eyJ.")
    return account if account in _ACCESS else None
