"""Credentials, retries, deadlines and writes."""

import asyncio
import base64
import json
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest

from harness.fakes.widgets import Widget, WidgetStatus
from harness.faults.proxy import Gate, cut_after, hang, reply, reset, tunnelling_proxy
from harness.servers.api import admin_token, kubeconfig_via
from tkm._common.certificates import issue
from tkm.kube import (
    AlreadyExists,
    ApiError,
    Client,
    ConfigError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    TooManyRequests,
    TransportError,
    Unauthorized,
    _credentials,
    _discovery,
)
from tkm.testing import eventually


@pytest.fixture
def connect(control_plane, tmp_path):
    def client(user=None, server=None, **options):
        kubeconfig = kubeconfig_via(control_plane, tmp_path / "kubeconfig", server, user)
        return Client.from_environment(field_manager="test", kubeconfig=kubeconfig, **options)

    return client


@pytest.fixture
def plugin(tmp_path):
    """An exec plugin that prints the file `issued`, and notes each run."""
    script = f"print(open('{tmp_path}/issued').read()); open('{tmp_path}/runs', 'a').write('.')"

    class Plugin:
        user = {"exec": {"command": sys.executable, "args": ["-c", script]}}

        def issue(self, **status):
            (tmp_path / "issued").write_text(json.dumps({"kind": "ExecCredential", "status": status}))

        @property
        def runs(self):
            return len((tmp_path / "runs").read_text())

    return Plugin()


async def whoami(client):
    review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


def make_stale(client):
    credentials = client._transport._credentials
    assert credentials._access.identity.lifetime == 60
    credentials._access = _credentials.replace(credentials._access, stale_at=0)


def account_token(control_plane, namespace, name):
    control_plane.kubectl("create", "serviceaccount", name, "-n", namespace)
    return control_plane.kubectl("create", "token", name, "-n", namespace)


async def test_in_a_pod_a_rotated_token_is_read_within_a_minute_or_on_a_401(
    control_plane, namespace, tmp_path, monkeypatch
):
    monkeypatch.setattr(_discovery, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", control_plane.url.rpartition(":")[2])
    (tmp_path / "namespace").write_text(namespace)
    (tmp_path / "ca.crt").write_bytes(control_plane.ca_file.read_bytes())
    (tmp_path / "token").write_text("revoked")
    async with Client.from_environment(field_manager="test") as client:
        assert client.namespace == namespace
        with pytest.raises(Unauthorized):
            await whoami(client)
        (tmp_path / "token").write_text(admin_token(control_plane))
        assert await whoami(client) == "admin"

        (tmp_path / "token").write_text(account_token(control_plane, namespace, "next"))
        assert await whoami(client) == "admin"
        make_stale(client)
        assert (await whoami(client)).endswith(":next")

        (tmp_path / "token").unlink()
        make_stale(client)
        assert (await whoami(client)).endswith(":next"), "a file in mid-rotation"


async def test_an_exec_credential_is_kept_until_it_expires(control_plane, connect, plugin):
    token = admin_token(control_plane)
    plugin.issue(token=token, expirationTimestamp=(datetime.now(UTC) - timedelta(seconds=1)).isoformat())
    async with connect(plugin.user) as client:
        await whoami(client)
        plugin.issue(token=token, expirationTimestamp=(datetime.now(UTC) + timedelta(hours=1)).isoformat())
        for _ in range(3):
            await whoami(client)
    assert plugin.runs == 2


async def test_a_refused_exec_credential_is_refreshed_once_for_all_who_wait(control_plane, connect, plugin):
    plugin.issue(token="revoked")
    async with connect(plugin.user) as client:
        with pytest.raises(Unauthorized):
            await whoami(client)
        before = plugin.runs
        plugin.issue(token=admin_token(control_plane))
        assert set(await asyncio.gather(*(whoami(client) for _ in range(20)))) == {"admin"}
    assert plugin.runs == before + 1


async def test_all_who_wait_for_a_plugin_share_its_failure(connect, plugin):
    plugin.issue()
    async with connect(plugin.user) as client:
        outcomes = await asyncio.gather(*(whoami(client) for _ in range(8)), return_exceptions=True)
    assert ({type(each) for each in outcomes}, plugin.runs) == ({ConfigError}, 1)


async def test_a_new_client_certificate_gets_new_connections(control_plane, connect, tmp_path):
    issue("first", issuer=control_plane._ca).write(tmp_path / "pki")
    async with connect({"client-certificate": "pki/tls.crt", "client-key": "pki/tls.key"}) as client:
        assert await whoami(client) == "first"
        issue("second", issuer=control_plane._ca).write(tmp_path / "pki")
        make_stale(client)
        assert await whoami(client) == "second"
        with pytest.raises(Forbidden):
            await client.list(Widget)


@pytest.mark.parametrize(
    ("user", "complaint"),
    [
        ({"exec": {"command": "no-such-plugin", "installHint": "brew it"}}, "cannot run no-such-plugin .*: brew it"),
        ({"exec": {"command": "sh", "args": ["-c", "echo log in first >&2; exit 3"]}}, "status 3: log in first"),
        ({"exec": {"command": "echo"}}, "gave no ExecCredential"),
        ({"tokenFile": "absent"}, "cannot read token"),
        ({"token": "two\nlines"}, "paste it as one line"),
        ({"client-certificate-data": base64.b64encode(b"junk").decode()}, "not usable"),
        ({"auth-provider": {"name": "gcp"}}, "use a token, a client certificate or an exec plugin"),
    ],
)
async def test_a_bad_credential_is_named(connect, user, complaint):
    async def use():
        async with connect(user) as client:
            await whoami(client)

    with pytest.raises(ConfigError, match=complaint):
        await use()


async def test_kubeconfigs_merge_and_an_unknown_context_lists_the_known(control_plane, tmp_path, monkeypatch):
    overlay = {
        "current-context": "mine",
        "contexts": [{"name": "mine", "context": {"cluster": "test", "user": "admin", "namespace": "n"}}],
    }
    (tmp_path / "overlay").write_text(json.dumps(overlay))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{tmp_path}/overlay:{control_plane.kubeconfig}")
    async with Client.from_environment(field_manager="test") as client:
        assert (client.namespace, await whoami(client)) == ("n", "admin")
    with pytest.raises(ConfigError, match="there are: mine, test"):
        Client.from_environment(field_manager="test", context="typo")


@pytest.mark.parametrize(
    ("fault", "times", "method", "requests", "error"),
    [
        (reply(429, Retry_After="0"), 3, "POST", 4, None),
        (reply(503, Retry_After="0"), 3, "POST", 4, None),
        (reply(429, Retry_After="0"), None, "GET", 11, TooManyRequests),
        (reply(429, Retry_After="3600"), None, "GET", 1, TooManyRequests),
        (reply(503), None, "GET", 1, ApiError),
        (reset, 3, "GET", 4, None),
        (cut_after(10), 1, "GET", 2, None),
        (reset, 1, "POST", 1, TransportError),
        (reset, 1, "PUT", 1, TransportError),
        (reset, 1, "DELETE", 1, TransportError),
    ],
)
async def test_what_is_retried(proxied, api_proxy, fault, times, method, requests, error):
    api_proxy.inject(fault, times=times)
    call = whoami(proxied) if method == "POST" else proxied.request(method, "/version")
    (outcome,) = await asyncio.gather(call, return_exceptions=True)
    assert type(outcome) is error if error else not isinstance(outcome, Exception)
    assert len(api_proxy.seen) == requests


async def test_every_call_has_a_deadline(connect, api_proxy):
    api_proxy.inject(hang)
    async with connect(server=api_proxy.url, timeout=0.2) as client:
        with pytest.raises(TransportError, match="no answer in time"):
            await whoami(client)


async def test_calls_are_not_throttled_and_watches_take_none_of_their_connections(widgets, proxied, api_proxy, follow):
    for _ in range(110):
        await follow(wait=False)
    await eventually(lambda: sum(each.is_watch for each in list(api_proxy.open_exchanges)) == 110)
    api_proxy.inject(hang, lambda exchange: exchange.path == "/version", times=None)
    calls = [asyncio.create_task(proxied.request("GET", "/version")) for _ in range(99)]
    await eventually(lambda: len(api_proxy.open_exchanges) == 209)
    assert await whoami(proxied) == "admin"
    for call in calls:
        call.cancel()


async def test_errors_are_told_apart(widgets):
    client, first = widgets.client, await widgets.put("a")
    with pytest.raises(AlreadyExists):
        await client.create(widgets.draft("a"))
    await widgets.put("a", size=1)
    with pytest.raises(Conflict):
        await client.patch(first, {"metadata": {"resourceVersion": first.metadata.resource_version}})
    await client.apply_status(first, WidgetStatus(size=1))
    with pytest.raises(Invalid, match=r"spec\.size"):
        await client.patch(first, {"spec": {"size": "large"}})
    with pytest.raises(ValueError, match="not the name of an object"):
        await widgets.delete("")

    assert (await widgets.delete("a"), await widgets.delete("a")) == (True, False)
    with pytest.raises(NotFound):
        await widgets.get("a")
    await widgets.put("a")
    for late in (client.delete(first), client.apply_status(first, WidgetStatus(size=1))):
        with pytest.raises(Conflict):
            await late
    assert (await widgets.get("a")).status is None


async def test_an_apply_claims_only_the_fields_that_were_set(widgets, proxied, api_proxy):
    await widgets.put("a", size=7)
    applied = await proxied.apply(widgets.draft("a", colour="red"))
    assert (applied.spec.size, applied.spec.colour) == (7, "red")
    (sent,) = api_proxy.seen
    assert (sent.headers["Content-Type"], sent.query["fieldManager"]) == ("application/apply-patch+yaml", "proxied")
    with pytest.raises(Conflict):
        await proxied.apply(widgets.draft("a", size=8), force=False)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_through_a_proxy_that_wants_a_login(control_plane, tmp_path, monkeypatch, scheme):
    pki, tls = issue("proxy", ["127.0.0.1"]).write(tmp_path / "pki"), None
    if scheme == "https":  # The system trusts it, and the cluster's CA did not issue it.
        (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(pki / "tls.crt", pki / "tls.key")
        monkeypatch.setenv("SSL_CERT_FILE", str(pki / "tls.crt"))
    config = json.loads(control_plane.kubeconfig.read_text())
    async with tunnelling_proxy(int(control_plane.url.rpartition(":")[2]), tls) as (url, heard):
        via = {
            "server": "https://api.test",
            "tls-server-name": "localhost",
            "proxy-url": url.replace("//", "//a:b%40@"),
        }
        config["clusters"][0]["cluster"] |= via
        config["users"][0]["user"]["as"] = "admin"
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with Client.from_environment(field_manager="test", kubeconfig=tmp_path / "kubeconfig") as client:
            assert [await whoami(client), await whoami(client)] == ["admin", "admin"]
    (request,) = heard
    assert request.startswith("CONNECT api.test:443 HTTP/1.1\r\n")
    assert "\r\nProxy-Authorization: Basic YTpiQA==\r\n" in request
    assert not [secret for secret in ("Bearer", "Impersonate") if secret in request]


async def test_a_server_that_is_not_the_one_trusted_and_a_path_that_is_not_one(control_plane, connect, client):
    async with connect(server=control_plane.url) as without_the_ca:
        with pytest.raises(TransportError, match="certificate verify failed"):
            await whoami(without_the_ca)
    with pytest.raises(ValueError, match="URL-encoded"):
        await client.request("GET", "/version HTTP/1.1\r\nX: y")
    with pytest.raises(ConfigError, match="write https://HOST:PORT"):
        connect(server="https://host:port")


async def test_a_cancelled_call_leaves_its_answer_to_no_other(proxied, api_proxy):
    gate = api_proxy.inject(Gate())
    abandoned = asyncio.create_task(proxied.request("GET", "/version"))
    await eventually(lambda: gate.waiting)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    gate.open()
    assert await whoami(proxied) == "admin"
