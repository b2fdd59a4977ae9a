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
from tkm._config import cache_table, registry_clients
from tkm._daemon.flags import PATH, command, flag, switch
from tkm._daemon.run import Daemon, run
from tkm.api.delivery import Hub
from tkm.api.learning import LearningStatus
from tkm.api.learning import TritonKernelCacheLearning as Learning
from tkm.api.node_access import TritonKernelCacheNodeAccess as NodeAccess
from tkm.hub.auth import Callers
from tkm.hub.export import Exports
from tkm.hub.publisher import Publisher
from tkm.hub.server import Server
from tkm.hub.stores import Stores
from tkm.learned.registry import USUAL_LOGIN_FILE, LearningRegistry
from tkm.runtime import Manager


async def _serve(daemon: Daemon) -> None:
    async with registry_clients(daemon.config)() as registries:
        repository = daemon.config.learning.repository
        registry = LearningRegistry(registries, repository, daemon.flags.learning_login) if repository else None
        try:
            stores = Stores(daemon.flags.data_dir, registry)
        except OSError as error:
            raise TkmError(f"cannot use {daemon.flags.data_dir} ({error.strerror}): name another --data-dir") from None
        await _serve_from(stores, daemon)


async def _serve_from(stores: Stores, daemon: Daemon) -> None:
    flags, config, authority = daemon.flags, daemon.config, issue("tkm hub CA")
    manager = Manager(daemon.client, probes=daemon.probes, metrics=daemon.metrics, registry=daemon.registry, grace=5)
    learnings, access = manager.informer(Learning), manager.informer(NodeAccess)
    address = URL.build(scheme="tls", host=flags.host, port=flags.port).raw_authority
    blank = LearningStatus(
        cache_uid="",
        hub=Hub(address=address, ca=authority.certificate.decode()),
        pod=flags.pod_name,
        durable=flags.durable,
        repository=stores.registry.name if stores.registry else None,
    )
    exports = Exports(cache_table(config.caches))
    publisher = Publisher(stores, exports, blank, config.learning.namespace_size, lambda: len(access.store.list()))
    manager.add(publisher.controller)
    accounts = (
        f"system:serviceaccount:{daemon.namespace}:{name}" for name in (flags.agent_account, flags.operator_account)
    )
    callers = Callers(daemon.client, *accounts)
    runner = web.AppRunner(
        Server(learnings, access, stores, exports, callers, publisher.changed.fire, daemon.registry).app,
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
        flag(
            "--learning-login",
            "A Docker config that may push to learning.repository.",
            str(USUAL_LOGIN_FILE),
            type=PATH,
        ),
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
