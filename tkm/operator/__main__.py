"""`python -m tkm.operator`"""

from tkm._daemon import Daemon, Flags, run
from tkm.operator import add_controllers
from tkm.runtime import Lease, Manager


async def _serve(daemon: Daemon) -> None:
    manager = Manager(
        daemon.client,
        lease=Lease("tkm-operator", namespace=daemon.namespace) if daemon.flags.leader_elect else None,
        probes=daemon.probes,
        metrics=daemon.metrics,
        registry=daemon.registry,
        grace=5,  # no reconcile is harmed by being cut short
    )
    add_controllers(manager, namespace=daemon.namespace, config=daemon.config)
    await manager.run()


def main() -> None:
    flags = Flags("tkm-operator", "Resolves kernel caches, and tells the nodes' agents what to trust.", ":8081")
    flags.switch("--leader-elect", "let only one replica work at a time", "false")
    run(flags, _serve)


if __name__ == "__main__":
    main()
