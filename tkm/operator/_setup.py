"""Puts TKM's controllers into a manager."""

from tkm._config import Config
from tkm.api import TritonKernelCache, TritonKernelCacheCluster
from tkm.controllers.cache import cache_controller
from tkm.controllers.fleet import heartbeat_controller, node_status_controller
from tkm.controllers.metrics import OperatorMetrics
from tkm.controllers.pull_secrets import PullSecrets
from tkm.controllers.resolver import Resolver
from tkm.controllers.trust import Policy
from tkm.runtime import Manager


def add_controllers(manager: Manager, *, namespace: str | None = None, config: Config | None = None) -> None:
    """Makes `manager` a TKM operator as well. `namespace` is where the agents run, by default the client's."""
    config, namespace = config or Config(), namespace or manager.client.namespace
    registries, policy, metrics = config._registries(), Policy(config.trust), OperatorMetrics(manager.registry)
    secrets = PullSecrets(manager.client, namespace, config.registries.credentials_namespace)
    for kind in (TritonKernelCache, TritonKernelCacheCluster):
        resolver = Resolver(registries, policy, secrets, metrics)
        manager.add_task(resolver.run)
        manager.add(cache_controller(kind, resolver, secrets, namespace))
    manager.add(node_status_controller())
    manager.add(heartbeat_controller(namespace))
