"""Uploads, with faults from a proxy in front of a real registry."""

import asyncio
import io
import random

import pytest

from harness.faults.hosted_registries import InterruptedUploads
from harness.faults.proxy import FaultProxy, relay_that_cuts, reply, reset
from tkm.oci.client import Registries
from tkm.oci.errors import RegistryRefused, RegistryUnavailable
from tkm.oci.manifests import Descriptor
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference

CONTENT = random.Random(0).randbytes(3 << 20)
BLOB = Descriptor.of("application/octet-stream", CONTENT)


@pytest.fixture
def proxy(distribution):
    with FaultProxy(f"http://{distribution}") as proxy:
        yield proxy


@pytest.fixture
def upload(proxy, repository, tmp_path):
    """Uploads the blob from a file, and checks that the registry then serves it."""

    async def run(blob=BLOB):
        (tmp_path / "blob").write_bytes(CONTENT)
        async with Registries(NetworkOptions(first_pause=0.001)) as registries:
            opened = registries.open(parse_reference(f"{proxy.address}/{repository}"))
            await opened.put_blob(blob, tmp_path / "blob")
            await opened.download(blob, file := io.BytesIO())
        assert file.getvalue() == CONTENT

    return run


def is_put(exchange):
    return exchange.method == "PUT"


def count(proxy, method):
    return sum(exchange.method == method for exchange in proxy.seen)


async def test_an_upload_continues_from_the_sessions_offset_for_as_long_as_it_gets_further(proxy, upload):
    fault = proxy.inject(InterruptedUploads(400_000, reports_offset=True, times=7), times=None)
    await upload()
    assert (fault.received, count(proxy, "POST"), count(proxy, "PUT")) == (len(CONTENT), 1, 8)


async def test_a_spent_session_is_replaced(proxy, upload):
    proxy.inject(InterruptedUploads(400_000, reports_offset=False, times=2), times=None)
    await upload()
    assert (count(proxy, "POST"), count(proxy, "PUT")) == (3, 3)


@pytest.mark.parametrize("server", ["registry", "distribution"])
async def test_an_upload_survives_a_connection_that_drops_in_the_middle_of_the_body(
    registry, distribution, repository, server
):
    port = int({"registry": registry, "distribution": distribution}[server].rpartition(":")[2])
    content = CONTENT * 8 + server.encode()  # The client is still sending when the connection drops.
    blob = Descriptor.of("application/octet-stream", content)
    async with relay_that_cuts(port, 1 << 20) as (address, cuts), Registries() as registries:
        opened = registries.open(parse_reference(f"{address}/{repository}"))
        await opened.put_blob(blob, content)
        await opened.download(blob, file := io.BytesIO())
    assert (len(cuts), file.getvalue() == content) == (1, True)


@pytest.mark.parametrize("offset", ["0-99", "0-0", "bytes=0-400000", f"0-{len(CONTENT)}", ""])
async def test_a_wrong_offset_only_costs_a_new_session(proxy, upload, offset):
    proxy.inject(reset, is_put)
    proxy.inject(reply(204, Range=offset), lambda exchange: exchange.method == "GET")
    await upload()
    assert count(proxy, "POST") == 2


async def test_a_blob_that_was_stored_although_the_response_was_lost_is_not_sent_again(proxy, upload):
    async def lose_the_response(exchange):
        await exchange.send("PUT", exchange.raw_path, body=exchange.body)
        return await reset(exchange)

    proxy.inject(lose_the_response, is_put)
    await upload()
    assert count(proxy, "PUT") == 1


@pytest.mark.parametrize(("fault", "cause"), [(reset, "the connection broke"), (reply(502), "it answered 502")])
async def test_an_upload_gives_up_after_its_attempts_get_no_further(proxy, upload, fault, cause):
    proxy.inject(fault, is_put, times=None)
    with pytest.raises(RegistryUnavailable, match=f"cannot upload {BLOB.digest} to .*: {cause}"):
        await upload()
    assert count(proxy, "PUT") == 4


async def test_a_refusal_is_not_retried(proxy, upload):
    with pytest.raises(RegistryRefused, match="DIGEST_INVALID"):
        await upload(BLOB.model_copy(update={"digest": f"sha256:{'0' * 64}"}))
    assert count(proxy, "PUT") == 1


async def test_an_upload_that_the_peer_stops_reading_times_out(proxy, repository):
    connections = []
    content = bytes(32 << 20)  # This is more than the sockets' buffers hold.
    async with await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1", 0) as deaf:
        location = f"http://127.0.0.1:{deaf.sockets[0].getsockname()[1]}/upload"
        proxy.inject(reply(202, Location=location), lambda exchange: exchange.method == "POST")
        async with Registries(NetworkOptions(attempts=1, read_timeout=1)) as registries:
            opened = registries.open(parse_reference(f"{proxy.address}/{repository}"))
            with pytest.raises(RegistryUnavailable, match=r"cannot upload .*: it did not answer in time"):
                await opened.put_blob(Descriptor.of("application/octet-stream", content), content)
        for connection in connections:
            connection.close()
