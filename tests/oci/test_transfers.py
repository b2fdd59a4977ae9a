"""Downloads, with faults from a proxy in front of a real registry."""

import asyncio
import io
import random

import pytest

from harness.faults.proxy import FaultProxy, corrupt, cut_after, is_blob, reply, tunnelling_proxy
from harness.servers.private_registry import PASSWORD, USER
from harness.servers.registry import docker_registry
from tkm._common.certificates import issue
from tkm.oci.addresses import guarded_socket, is_local_address, names_local_address
from tkm.oci.client import Registries
from tkm.oci.credentials import Credential
from tkm.oci.errors import BadImage, RegistryRefused, RegistryUnavailable
from tkm.oci.manifests import Descriptor
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.testing._process import free_port

CONTENT = random.Random(0).randbytes(3 << 20)
BLOB = Descriptor.of("application/octet-stream", CONTENT)
LOGIN = Credential(USER, PASSWORD)


async def upload(name, credential=None, **options):
    async with Registries(NetworkOptions(**options)) as registries:
        await registries.open(parse_reference(name), credential).put_blob(BLOB, CONTENT)


async def download(name, credential=None, **options):
    async with Registries(NetworkOptions(first_pause=0.001, **options)) as registries:
        await registries.open(parse_reference(name), credential).download(BLOB, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
async def behind_proxy(registry, registry_proxy, repository):
    await upload(f"{registry}/{repository}")
    return f"{registry_proxy.address}/{repository}"


async def test_a_download_resumes_for_as_long_as_it_gets_further(private, repository):
    await upload(f"{private.host}/{repository}", LOGIN, ca_files=(private.ca_file,))
    with FaultProxy(f"https://{private.host}", private.ca_file) as proxy:
        proxy.inject(cut_after(400_000), lambda exchange: "Authorization" in exchange.headers, times=6)
        assert await download(f"{proxy.address}/{repository}", LOGIN) == CONTENT
    assert [exchange.status for exchange in proxy.seen][-2:] == [206, 206]


async def test_a_registry_that_ignores_ranges_starts_over(behind_proxy, registry_proxy):
    registry_proxy.inject(cut_after(2 << 20), is_blob)
    registry_proxy.inject(lambda exchange: exchange.forward(drop_headers=["range"]), is_blob)
    assert await download(behind_proxy) == CONTENT


async def test_a_request_gives_up_after_its_attempts(behind_proxy, registry_proxy):
    registry_proxy.inject(reply(503), times=None)
    with pytest.raises(RegistryUnavailable, match=r"cannot reach .*: it answered 503"):
        await download(behind_proxy, attempts=3)
    assert len(registry_proxy.seen) == 3


async def test_a_download_gives_up_after_its_attempts_receive_nothing_new(behind_proxy, registry_proxy):
    registry_proxy.inject(cut_after(400_000), is_blob)
    registry_proxy.inject(reply(416), is_blob, times=None)
    with pytest.raises(RegistryUnavailable, match=r"cannot download .*: it sent a different range"):
        await download(behind_proxy, attempts=3)
    assert ["Range" in exchange.headers for exchange in registry_proxy.seen] == [False, True, False, False]


async def test_retry_after_is_obeyed_unless_it_is_too_long(behind_proxy, registry_proxy, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr("asyncio.sleep", lambda seconds: sleep(pauses.append(seconds) or 0))
    registry_proxy.inject(reply(429, Retry_After="7"))
    assert await download(behind_proxy) == CONTENT
    assert 7 in pauses
    registry_proxy.inject(reply(429, Retry_After="3600"))
    with pytest.raises(RegistryUnavailable, match="try again in 3600 s"):
        await download(behind_proxy)


async def test_a_redirect_keeps_its_spelling_and_drops_the_credential(
    behind_proxy, registry, registry_proxy, repository
):
    with FaultProxy(f"http://{registry}") as cdn:
        path = f"/v2/{repository}/blobs/{BLOB.digest}?signature=a%2Fb%7E%3A"
        registry_proxy.inject(reply(401, WWW_Authenticate='Basic realm="x"'))
        registry_proxy.inject(reply(307, Location=cdn.url + path))
        assert await download(behind_proxy, LOGIN) == CONTENT
    assert "Authorization" in registry_proxy.seen[-1].headers
    assert [(each.raw_path, "Authorization" in each.headers) for each in cdn.seen] == [(path, False)]


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2"])
@pytest.mark.parametrize("by", ["redirect", "realm"])
async def test_a_registry_cannot_point_at_another_address_of_this_host(
    behind_proxy, registry, registry_proxy, host, by
):
    with FaultProxy(f"http://{registry}", host=host.replace("localhost", "127.0.0.1")) as bystander:
        url = f"http://{host}:{bystander.address.partition(':')[2]}/"
        faults = {"redirect": reply(302, Location=url), "realm": reply(401, WWW_Authenticate=f'Bearer realm="{url}"')}
        registry_proxy.inject(faults[by], times=None)
        with pytest.raises(RegistryRefused, match="loopback or link-local"):
            await download(behind_proxy, LOGIN)
    assert bystander.seen == []


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "::1", "0.0.0.0", "169.254.1.1", "fe80::1%eth0", "::ffff:169.254.1.1"]
)
def test_the_address_check_refuses_what_is_local(address):
    with pytest.raises(OSError, match="link-local"):
        guarded_socket((0, 0, 0, "", (address, 443)))


def test_the_address_check_knows_other_spellings_and_passes_the_rest():
    assert all(map(names_local_address, ["2130706433", "0x7f.1", "localhost", "a.localhost"]))
    assert not any(map(is_local_address, ["10.0.0.1", "192.0.2.1", "2001:db8::1"]))


async def test_a_proxy_and_a_pasted_ca_lead_to_a_registry_with_no_address(tmp_path, monkeypatch, repository):
    authority, port = issue("CA"), free_port()
    tls = issue("registry", ["registry.invalid"], issuer=authority).write(tmp_path / "tls")
    pasted = "".join(f"    {line}\r\n" for line in authority.certificate.decode().splitlines())
    (tmp_path / "ca.crt").write_text(pasted, "utf-16")
    with docker_registry(tmp_path, f"127.0.0.1:{port}", tls=tls):
        async with tunnelling_proxy(port) as (url, heard):
            for name, value in {"https_proxy": url, "no_proxy": "10.0.0.0/8"}.items():
                monkeypatch.setenv(name, value)
            await upload(f"registry.invalid/{repository}", ca_files=(tmp_path / "ca.crt",))
            assert await download(f"registry.invalid/{repository}", ca_files=(tmp_path / "ca.crt",)) == CONTENT
    assert heard[0].startswith("CONNECT registry.invalid:443 ")


async def test_layers_come_from_the_first_mirror_that_has_them_whole(
    behind_proxy, registry, registry_proxy, repository, caplog
):
    await upload(f"{registry}/project/{repository}")
    with FaultProxy(f"http://{registry}") as bad, FaultProxy(f"http://{registry}") as good:
        bad.inject(corrupt, times=None)
        mirrors = {registry_proxy.address: (bad.address, f"{good.address}/project")}
        assert await download(behind_proxy, LOGIN, mirrors=mirrors) == CONTENT
        assert registry_proxy.seen == []
        assert [bad.address in each and "skipped a mirror" in each for each in caplog.messages] == [True]
        assert good.seen[0].raw_path == f"/v2/project/{repository}/blobs/{BLOB.digest}?ns={registry_proxy.address}"

        good.inject(reply(401, WWW_Authenticate='Basic realm="x"'), times=None)
        assert await download(behind_proxy, LOGIN, mirrors=mirrors) == CONTENT
    assert len(registry_proxy.seen) == 1
    assert not [each for each in good.seen if "Authorization" in each.headers]


async def test_a_layer_that_only_a_mirror_has_is_not_the_repositorys(private, registry, repository):
    await upload(f"{private.host}/{repository}/theirs", LOGIN, ca_files=(private.ca_file,))
    await upload(f"{registry}/{repository}/mine")
    async with Registries(NetworkOptions((private.ca_file,), mirrors={private.host: (registry,)})) as registries:
        theirs, mine = (
            registries.open(parse_reference(f"{private.host}/{repository}/{name}"), LOGIN)
            for name in ("theirs", "mine")
        )
        await theirs.check_access(BLOB)
        with pytest.raises(BadImage, match="lacks the blob"):
            await mine.check_access(BLOB)
