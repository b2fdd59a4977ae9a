"""Holds the pods of one namespace in memory: as full typed models in an informer, or as the dicts of json.loads."""

import asyncio
import json
import os
import ssl
import time

from job import ACCOUNT, COUNT, SERVER, STAMP, report

PEER, _, NAMESPACE = STAMP.partition(":")


async def with_informer():
    from tkm.informers import Informer, Scope
    from tkm.kube import Client, _discovery
    from tkm.kube.builtin.core_v1 import Pod
    from tkm.runtime import tune_garbage_collector

    _discovery.SERVICE_ACCOUNT = ACCOUNT
    os.environ.pop("KUBECONFIG", None)
    os.environ.update(KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT=SERVER.rpartition(":")[2])
    informer = Informer(Client.from_environment(field_manager="bench"), Pod, Scope(namespace=NAMESPACE))
    tune_garbage_collector()
    ticking, running = asyncio.create_task(tick()), asyncio.create_task(informer.run())
    await informer.synced()
    return informer.store, running, ticking


async def with_dicts():
    import aiohttp

    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))
    http = aiohttp.ClientSession(
        SERVER, connector=connector, headers={"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"}
    )
    pods, query, ticking = [], {"limit": "500"}, asyncio.create_task(tick())
    while query.get("continue", "first"):
        async with http.get(f"/api/v1/namespaces/{NAMESPACE}/pods", params=query) as response:
            page = json.loads(await response.read())
        pods += page["items"]
        query["continue"] = page["metadata"].get("continue", "")
    return pods, http, ticking


stalls = []


async def tick():
    """Records the CPU time between turns of the loop, which a busy machine does not inflate."""
    while True:
        before = time.thread_time()
        await asyncio.sleep(0.001)
        stalls.append(time.thread_time() - before)


async def main():
    pods, *_running = await {"tkm": with_informer, "dicts": with_dicts}[PEER]()
    await asyncio.sleep(0.01)
    assert len(pods) == COUNT
    report(stall=round(max(stalls), 3))


asyncio.run(main())
