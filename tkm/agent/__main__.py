"""`python -m tkm.agent`"""

import asyncio
import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import click

from tkm._common.durations import seconds
from tkm._common.errors import TkmError
from tkm._daemon.flags import PATH, command, flag
from tkm._daemon.run import Daemon, run
from tkm.agent.app import Agent, Settings
from tkm.caches.targets import parse_gpu
from tkm.gpus.discovery import FROM_NODE
from tkm.runtime import Manager


async def _serve(daemon: Daemon) -> None:
    flags = daemon.flags
    # The files of the entries that a pod has finished stay open while they are copied.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # More threads than the default, so that a mount never queues behind pulls and copies.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    manager = Manager(
        daemon.client,
        probes=daemon.probes,
        metrics=daemon.metrics,
        registry=daemon.registry,
        grace=1,
        sync_timeout=None,
    )
    settings = Settings(
        node_name=flags.node_name,
        store_dir=flags.store_dir,
        kubelet_dir=flags.kubelet_dir.absolute(),
        namespace=daemon.namespace,
        simulate=[gpu for some in flags.simulate_gpu for gpu in some],
        heartbeat_period=flags.heartbeat_period,
        selinux_context=flags.selinux_context,
        host_root=flags.host_root.absolute(),
        hub_token_file=flags.hub_token_file,
        learning_login=flags.learning_login,
        runtime_sockets=flags.runtime_socket,
    )
    await Agent(manager, settings, daemon.config).run()


class _Gpus(click.ParamType):  # type: ignore[type-arg]
    name = "gpu"
    envvar_list_splitter = ","  # A GPU's name may have spaces in it.

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[str]:
        try:
            return [value] if value == FROM_NODE else [each for each in value.split(",") if parse_gpu(each)]
        except TkmError as error:
            self.fail(str(error), param, ctx)


main = command(
    "tkm-agent",
    "Pulls the kernel caches that fit this node, and mounts them into pods.",
    ":9808",
    [
        flag("--node-name", "This node's name.", os.environ.get("NODE_NAME") or socket.gethostname().lower()),
        flag("--store-dir", "The directory where caches are stored.", "/var/lib/tkm", type=PATH),
        flag("--kubelet-dir", "The kubelet's root, at the same path as on the host.", "/var/lib/kubelet", type=PATH),
        flag("--host-root", "Where the node's root is mounted, to find its GPU driver and SELinux.", "/", type=PATH),
        flag(
            "--simulate-gpu",
            f"Pretend to have this GPU, such as cuda:90. It may be repeated. {FROM_NODE} reads it from the Node.",
            type=_Gpus(),
            multiple=True,
        ),
        flag(
            "--heartbeat-period", "How often to renew a Lease as a sign of life, or 0 for never.", "10s", type=seconds
        ),
        flag("--hub-token-file", "A token for the hub, bound to this node.", str(Settings.hub_token_file), type=PATH),
        flag(
            "--learning-login",
            "A Docker config that may pull from learning.repository.",
            str(Settings.learning_login),
            type=PATH,
        ),
        flag(
            "--runtime-socket",
            "The container runtime's socket, which says soonest which image a container runs. It may be repeated.",
            type=PATH,
            multiple=True,
        ),
        flag("--selinux-context", "The SELinux label to mount volumes with."),
    ],
    partial(run, _serve),
)

if __name__ == "__main__":
    main()
