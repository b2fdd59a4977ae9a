"""`python -m tkm.hub`"""

import asyncio
import ssl
import tempfile
from functools import partial
from pathlib import Path

from aiohttp import web
from yarl import URL

from tkm._common.certificates import KeyPair, issue
from tkm._common.errors import TkmError
from tkm._config import cache_table
from tkm._daemon.flags import PATH, command, flag, switch
from tkm._daemon.run import Daemon, run
from tkm.api.delivery import Hub
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.hub.auth import Agents
from tkm.hub.publisher import Publisher
from tkm.hub.server import Server
from tkm.hub.stores import Stores
from tkm.runtime import Manager


async def _serve(daemon: Daemon) -> None:
    flags, stores = daemon.flags, Stores(daemon.flags.data_dir)
    try:
        authority = stores.authority()
    except OSError as error:
        raise TkmError(f"cannot use {flags.data_dir} ({error.strerror}): name another --data-dir") from None
    address = URL.build(scheme="tls", host=flags.host, port=flags.port).raw_authority
    hub = Hub(address=address, ca=authority.certificate.decode())
    publisher = Publisher(stores, hub, flags.pod_name, flags.durable, cache_table(daemon.config.caches))
    manager = Manager(daemon.client, probes=daemon.probes, metrics=daemon.metrics, registry=daemon.registry, grace=5)
    manager.add(publisher.controller)
    learnings = manager.informer(Learning)
    accounts = (
        f"system:serviceaccount:{daemon.namespace}:{name}" for name in (flags.agent_account, flags.operator_account)
    )
    agents = Agents(daemon.client, *accounts)
    runner = web.AppRunner(
        Server(learnings, stores, agents, publisher.changed.fire, daemon.registry).app,
        access_log=None,
        shutdown_timeout=5,
    )

    async def remove_stores_of_deleted_caches() -> None:
        await stores.remove_all_but(each.spec for each in learnings.store.list())

    manager.add_task(remove_stores_of_deleted_caches)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, flags.host, flags.port, ssl_context=_tls(authority, flags.host)).start()
        except OSError as error:
            raise TkmError(f"cannot listen on {address}: {error.strerror}") from None
        await manager.run()
    finally:
        await asyncio.shield(runner.cleanup())


def _tls(authority: KeyPair, host: str) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    with tempfile.TemporaryDirectory() as scratch:
        directory = issue("tkm hub", [host], issuer=authority).write(Path(scratch))
        context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    return context


main = command(
    "tkm-hub",
    "Collects the kernels that pods compile, and serves them to the nodes' agents.",
    ":8081",
    [
        flag("--data-dir", "The directory where learned entries are stored.", "/var/lib/tkm-hub", type=PATH),
        switch("--durable", "Report that the data directory outlives this process's pod.", "false"),
        flag("--host", "The address to listen on, which agents must be able to reach.", "127.0.0.1"),
        flag("--port", "The port to listen on.", "8444", type=int),
        flag("--pod-name", "This pod's name, by which the operator tells whether the hub is ready."),
        flag("--agent-account", "The agents' service account, in TKM's namespace.", "tkm-agent"),
        flag("--operator-account", "The operator's service account.", "tkm-operator-controller-manager"),
    ],
    partial(run, _serve),
)

if __name__ == "__main__":
    main()
