"""Kubeconfigs as people and tools write them. Real kubectl reads each one too."""

import asyncio
import base64
import json
import ssl
import subprocess
import time

import pytest
import yaml
from aiohttp import web
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness.servers.api import admin_token, kubeconfig_via
from tkm._common.certificates import issue
from tkm.kube import Client, ConfigError, _exec_plugin
from tkm.testing import ControlPlane, eventually, program
from tkm.testing._process import free_port


async def user_of(kubeconfig, **options):
    async with Client.from_environment(field_manager="test", kubeconfig=kubeconfig, **options) as client:
        review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]


async def user_of_kubectl(kubeconfig):
    command = program("kubectl"), f"--kubeconfig={kubeconfig}", "auth", "whoami", "-o=json"
    return json.loads(await asyncio.to_thread(subprocess.check_output, command))["status"]["userInfo"]


def with_empty_values(config):
    config["clusters"][0]["cluster"] |= {"insecure-skip-tls-verify": None, "proxy-url": ""}
    config["users"][0]["user"] |= {"exec": None, "client-certificate": ""}
    return yaml.safe_dump(config | {"preferences": None}).replace(": null", ":")


def impersonating(config):
    config["users"][0]["user"] |= {
        "as": "ada",
        "as-uid": "7",
        "as-groups": ["ml", "ops"],
        "as-user-extra": {"example.com/team": ["a", "b"]},
    }
    return json.dumps(config)


@pytest.mark.parametrize(
    "written",
    [
        pytest.param(lambda config: json.dumps(config, indent="\t"), id="tabs"),
        pytest.param(lambda config: yaml.safe_dump(config) + "---\n", id="a last separator"),
        pytest.param(lambda config: "\ufeff" + yaml.safe_dump(config).replace("\n", "\r\n"), id="from Windows"),
        pytest.param(lambda config: yaml.safe_dump(config).replace("\n", "\t\n"), id="tabs at the ends of lines"),
        pytest.param(lambda config: yaml.safe_dump(config) + "extensions: [{name: =}]", id="a bare equals sign"),
        with_empty_values,
        impersonating,
    ],
)
async def test_it_logs_in_as_kubectl_does(control_plane, tmp_path, written):
    (path := tmp_path / "config").write_text(written(json.loads(control_plane.kubeconfig.read_text())))
    user = await user_of(path)
    assert user == await user_of_kubectl(path)
    assert user["username"] == ("ada" if written is impersonating else "admin")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("- a list", "is not a kubeconfig"),
        ("users: s3cret", "is not a kubeconfig"),
        ("users: [{user: {token: s3cret}}]", "has no current-context"),
        ("current-context: a\ncontexts: [{name: a}]", "it lacks 'cluster'"),
        ("token: s3cret\n  x: y", "is not valid YAML: see line 2"),
    ],
)
def test_a_file_that_is_no_kubeconfig_is_named_and_never_quoted(tmp_path, text, complaint):
    (tmp_path / "config").write_text(text)
    with pytest.raises(ConfigError, match=complaint) as raised:
        Client.from_environment(field_manager="test", kubeconfig=tmp_path / "config")
    assert "s3cret" not in str(raised.value)


@pytest.fixture
def prompting(control_plane, tmp_path):
    """A kubeconfig whose plugin prints a device code, and waits until something is written to the pipe `login`."""
    credential = json.dumps({"kind": "ExecCredential", "status": {"token": admin_token(control_plane)}})
    script = f"echo 'enter the code WXYZ' >&2; read _ <{tmp_path}/login; echo '{credential}'"
    subprocess.run(["mkfifo", tmp_path / "login"], check=True)
    return kubeconfig_via(control_plane, tmp_path / "config", user={"exec": {"command": "sh", "args": ["-c", script]}})


async def test_a_plugins_prompt_is_shown_and_the_wait_for_it_is_not_the_servers(prompting, tmp_path, capsys):
    asking, shown = asyncio.create_task(user_of(prompting, timeout=2)), []
    await eventually(lambda: shown.append(capsys.readouterr().err) or "enter the code WXYZ" in "".join(shown))
    assert not (await asyncio.wait([asking], timeout=2.5))[0], "the request's deadline ended the login"

    (tmp_path / "login").write_text("\n")

    assert (await asking)["username"] == "admin"


async def test_a_plugin_that_nobody_answers_is_blamed_with_its_prompt(prompting, monkeypatch):
    monkeypatch.setattr(_exec_plugin, "_TIMEOUT", 2)
    monkeypatch.setattr(_exec_plugin.os, "isatty", lambda _: False)
    with pytest.raises(ConfigError, match="sh gave no credential within 2 s: enter the code WXYZ"):
        await user_of(prompting, timeout=1)


class Issuer:
    """An OIDC provider that accepts each refresh token once."""

    def __init__(self):
        self.key, self.port, self.refreshes = rsa.generate_private_key(65537, 2048), free_port(), 0
        self.url = f"https://127.0.0.1:{self.port}"
        self.app = web.Application()
        self.app.add_routes([web.get("/{path:.*}", self._describe), web.post("/token", self._refresh)])

    def id_token(self, lifetime):
        claims = {"iss": self.url, "aud": "tkm", "sub": "ada???>>>", "exp": int(time.time()) + lifetime}
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        return f"{signed}.{_encoded(self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    async def _describe(self, _):
        key = {"kty": "RSA", "e": "AQAB", "n": _encoded(self.key.public_key().public_numbers().n.to_bytes(256))}
        links = {"issuer": self.url, "jwks_uri": f"{self.url}/keys", "token_endpoint": f"{self.url}/token"}
        return web.json_response(links | {"keys": [key]})

    async def _refresh(self, request):
        if (await request.post())["refresh_token"] != f"refresh-{self.refreshes}":
            raise web.HTTPBadRequest
        self.refreshes += 1
        return web.json_response({"id_token": self.id_token(3600), "refresh_token": f"refresh-{self.refreshes}"})


def _encoded(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


@pytest.mark.slow
async def test_an_expired_oidc_token_is_refreshed_over_verified_tls_and_saved_for_kubectl(tmp_path):
    issuer, pki = Issuer(), issue("issuer", ["127.0.0.1"]).write(tmp_path / "pki")
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(pki / "tls.crt", pki / "tls.key")
    await (runner := web.AppRunner(issuer.app)).setup()
    await web.TCPSite(runner, "127.0.0.1", issuer.port, ssl_context=tls).start()
    flags = f"--oidc-issuer-url={issuer.url}", "--oidc-client-id=tkm", f"--oidc-ca-file={pki}/tls.crt"
    plane = await asyncio.to_thread(ControlPlane(flags=flags).__enter__)

    def kubeconfig(**more):
        settings = {"idp-issuer-url": issuer.url, "client-id": "tkm", "id-token": issuer.id_token(-1), **more}
        return kubeconfig_via(plane, tmp_path / "config", user={"auth-provider": {"name": "oidc", "config": settings}})

    try:
        with pytest.raises(ConfigError, match="it has no refresh-token: log in again"):
            await user_of(kubeconfig())
        with pytest.raises(ConfigError, match="certificate verify failed"):
            await user_of(kubeconfig(**{"refresh-token": "refresh-0"}))
        path = kubeconfig(**{"refresh-token": "refresh-0", "idp-certificate-authority": f"{pki}/tls.crt"})

        user = await eventually(lambda: user_of(path), timeout=60)  # The API server finds the issuer in its own time.

        assert user["username"] == f"{issuer.url}#ada???>>>"
        assert (await user_of_kubectl(path), issuer.refreshes) == (user, 1)
        assert "refresh-1" in path.read_text()
    finally:
        await asyncio.to_thread(plane.__exit__)
        await runner.cleanup()
