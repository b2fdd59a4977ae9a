"""Adds TKM's controllers and webhook to a manager."""

from pathlib import Path
from typing import Literal

from tkm import __version__
from tkm._common.durations import seconds
from tkm._config import Config, registry_clients
from tkm._hub_client import USUAL_TOKEN_FILE
from tkm.api import TritonKernelCache, TritonKernelCacheCluster
from tkm.api.core import Node
from tkm.controllers.build.controller import build_controller
from tkm.controllers.cache.controller import cache_controller
from tkm.controllers.cache.pull_secrets import PullSecrets
from tkm.controllers.cache.resolver import Resolver
from tkm.controllers.cache.revision_tags import revision_tag_controller
from tkm.controllers.cache.savings import SavingsLedger
from tkm.controllers.cache.trust import Policy
from tkm.controllers.cache.usage import PartialReport, UsageTally
from tkm.controllers.learning.controller import learning_controller
from tkm.controllers.learning.decisions import LearningPolicy
from tkm.controllers.learning.exporter import Exporter
from tkm.controllers.learning.hub_volume import hub_volume_controller, hub_volume_webhook
from tkm.controllers.learning.new_caches import cache_creating_controller
from tkm.controllers.learning.node_access import node_access_controller
from tkm.controllers.learning.unused_caches import unused_cache_controller
from tkm.controllers.metrics import OperatorMetrics
from tkm.controllers.nodes import Fleet, NodesWithoutAgent, heartbeat_controller, node_status_controller
from tkm.operator._advice import Adviser
from tkm.operator._cache_finder import CacheFinder
from tkm.operator._webhook import NAMESPACE_WEBHOOK, Injector
from tkm.pods.helper import Helper
from tkm.runtime import Manager

USUAL_IMAGE = f"tkm:{__version__}"


def add_controllers(
    manager: Manager,
    *,
    namespace: str | None = None,
    config: Config | None = None,
    helper_image: str = USUAL_IMAGE,
    hub_token_file: Path = USUAL_TOKEN_FILE,
    credentials_role: str | None = None,
) -> None:
    """Adds TKM's controllers to `manager`.

    `namespace` is the namespace in which the agents run, and defaults to the client's. `helper_image` is TKM's image,
    which the pods of builds run. `hub_token_file` holds a token for the audience tkm-hub, which `learn.output` needs.

    `credentials_role` names a Role in `namespace` that is bound to the agents. If it is set, the copies of pull secrets
    are kept there and listed in that Role, unless the configuration changes `registries.credentialsNamespace`.
    """
    config = config or Config()
    namespace = namespace or manager.client.namespace
    namespaced = manager.informer(TritonKernelCache).store
    cluster_scoped = manager.informer(TritonKernelCacheCluster).store
    metrics = OperatorMetrics(manager.registry, lambda: [*namespaced.list(), *cluster_scoped.list()])
    registries = registry_clients(config)
    policy = Policy(config.trust)
    copies_namespace = config.registries.credentials_namespace
    is_usual = copies_namespace == Config().registries.credentials_namespace
    secrets = PullSecrets(manager.client, namespace, copies_namespace, credentials_role if is_usual else None)
    manager.add_task(secrets.move_earlier_copies)
    fleet, learning = Fleet(manager, namespace), LearningPolicy(config)
    exporter = Exporter(registries, secrets, hub_token_file)
    ledger = SavingsLedger(manager.informer(PartialReport))
    manager.add_task(ledger.run)
    usage = UsageTally()
    manager.informer(Node).subscribe(usage.on_node)
    manager.informer(PartialReport).subscribe(usage.on_report)
    manager.add(exporter.controller)
    for kind in (TritonKernelCache, TritonKernelCacheCluster):
        resolver = Resolver(registries, policy, secrets, metrics)
        manager.add_task(resolver.run)
        manager.add(cache_controller(kind, resolver, secrets, fleet, learning, exporter, ledger, usage))
    manager.add(learning_controller(learning))
    manager.add(node_access_controller())
    manager.add(cache_creating_controller(learning))
    manager.add(unused_cache_controller(seconds(config.learning.remove_unused_after)))
    manager.add(hub_volume_controller(config, namespace))
    manager.add(revision_tag_controller(registries, secrets, config.registries.tag_revisions_in))
    manager.add(build_controller(config, Helper.like_this_process(helper_image, config)))
    manager.add(node_status_controller())
    manager.add(heartbeat_controller(namespace))


def add_injection(
    manager: Manager,
    *,
    config: Config | None = None,
    helper_image: str = USUAL_IMAGE,
    delivery: Literal["csi", "fill", "init"] | None = None,
    agent_namespace: str | None = None,
) -> None:
    """Serves the webhook at /mutate-v1-pod and /label-gpu-pod, and warnings about misplaced labels at /warn.

    The manager must have a `WebhookServer`. `delivery` overrides the configuration's. If `agent_namespace` names the
    namespace in which the agents run, a pod that may be scheduled to a node without an agent gets fill delivery instead
    of csi, and the hub's pod gets its claim at /mutate-hub.
    """
    config = config or Config()
    helper = Helper.like_this_process(helper_image, config)
    without_agent = NodesWithoutAgent(manager, agent_namespace) if agent_namespace else ()
    manager.add_webhook(Injector(manager, helper, delivery or config.delivery, without_agent).webhook)
    manager.add_webhook(NAMESPACE_WEBHOOK)
    manager.add_webhook(Adviser(CacheFinder(manager), helper.table).webhook)
    if agent_namespace:
        manager.add_webhook(hub_volume_webhook(manager, agent_namespace))
