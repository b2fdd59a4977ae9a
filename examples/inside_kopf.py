"""TKM's operator as a guest in a kopf operator: `kopf run --all-namespaces examples/inside_kopf.py`."""

import asyncio
import os
import signal

import kopf
from kubernetes_asyncio import config

from tkm.kube import Client
from tkm.operator import add_controllers
from tkm.runtime import Lease, Manager


@kopf.on.event("v1", "configmaps", labels={"example.tkm.io/greet": kopf.PRESENT})
def greet(name, logger, **_):
    """The host's own work."""
    logger.info(f"Hello, {name}")


async def run_tkm():
    async with (
        await config.new_client_from_config() as hosts_client,  # in a pod: config.load_incluster_config()
        Client.from_api_client(hosts_client, field_manager="tkm-operator", namespace="tkm-system") as client,
    ):
        manager = Manager(client, lease=Lease("tkm-operator"))
        add_controllers(manager)
        await manager.run()


@kopf.on.startup()
async def start_tkm(memo, **_):
    memo.tkm = asyncio.create_task(run_tkm())
    # A manager that fails, as on losing its lease, only raises. Ending the process is the host's decision.
    memo.tkm.add_done_callback(lambda task: task.cancelled() or os.kill(os.getpid(), signal.SIGTERM))


@kopf.on.cleanup()
async def stop_tkm(memo, logger, **_):
    memo.tkm.cancel()
    await asyncio.wait([memo.tkm])
    if not memo.tkm.cancelled():
        logger.error(f"TKM stopped: {memo.tkm.exception()}")
