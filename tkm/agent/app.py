"""Creates the agent's parts, connects them and runs them."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tkm._config import Config, cache_table, registry_clients
from tkm._hub_client import USUAL_TOKEN_FILE, HubClient
from tkm.agent.cleanup import Cleaner
from tkm.agent.cluster import heartbeat
from tkm.agent.cluster.deliveries import DeliveryCache, relevant_fields, scope_of_node
from tkm.agent.cluster.node_status import report_on, reporter
from tkm.agent.cluster.pod_reports import PodReports
from tkm.agent.cluster.taint import StartupTaint
from tkm.agent.containers.container import CacheContainer
from tkm.agent.containers.description import Description
from tkm.agent.containers.membership import Membership
from tkm.agent.containers.runs import Runtime
from tkm.agent.containers.tracker import Tracker
from tkm.agent.csi import driver, rpc
from tkm.agent.csi.registration import stay_registered
from tkm.agent.fill.filler import Filler
from tkm.agent.learning.delivering import Delivering
from tkm.agent.learning.hub_sync import HubSync
from tkm.agent.learning.hub_syncs import HubSyncs
from tkm.agent.learning.places import places_in
from tkm.agent.learning.receiving import Receiving
from tkm.agent.learning.spool import Spool
from tkm.agent.linux import enforces_selinux
from tkm.agent.metrics import AgentMetrics
from tkm.agent.pod import NodePod, scope_of_pods
from tkm.agent.pull.credentials import RegistryAccess
from tkm.agent.pull.puller import Puller
from tkm.agent.pull.tree_ref import TreeRef, refs_to_prefetch
from tkm.agent.store.capacity import Capacity
from tkm.agent.store.store import TreeStore
from tkm.agent.volumes.content import ContentResolver
from tkm.agent.volumes.csi_mode import CsiMode
from tkm.agent.volumes.files import VolumeFiles
from tkm.agent.volumes.fill_mode import FillMode
from tkm.agent.volumes.manager import VolumeManager
from tkm.agent.volumes.mode import Modes
from tkm.agent.volumes.monitor import VolumeMonitor
from tkm.agent.volumes.record import Volume
from tkm.api.core import Node
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.api.node_status import NodeReport
from tkm.gpus.drivers import USUAL_ROOTS, DriverSearch
from tkm.gpus.inventory import Inventory
from tkm.informers import Change
from tkm.kube import Logger
from tkm.learned.registry import USUAL_LOGIN_FILE, LearningRegistry
from tkm.runtime import Context, Controller, Manager, Requeue, Trigger

_log = Logger("tkm.agent")


@dataclass(frozen=True)
class Settings:
    node_name: str
    store_dir: Path
    kubelet_dir: Path
    namespace: str
    simulate: Sequence[str] = ()
    heartbeat_period: float = 0
    selinux_context: str | None = None
    host_root: Path = Path("/")
    hub_token_file: Path = USUAL_TOKEN_FILE
    learning_login: Path = USUAL_LOGIN_FILE
    runtime_sockets: Sequence[Path] = ()


class Agent:
    def __init__(self, manager: Manager, settings: Settings, config: Config) -> None:
        self._manager, self._settings, node_name = manager, settings, settings.node_name
        self._report_trigger, self._prefetch_trigger = Trigger(), Trigger()
        self._needs_cleanup = asyncio.Event()
        self._node_changed = asyncio.Event()

        self._store = store = TreeStore(settings.store_dir, self._recheck_everything)
        deliveries = manager.informer(Delivery)
        node = manager.informer(Node, scope_of_node(node_name))
        deliveries.subscribe(lambda _: self._report_and_clean_up())
        node.subscribe(self._on_node)
        self._delivery_cache = cache = DeliveryCache(store.root / "catalog", deliveries, node)
        drivers = DriverSearch(settings.host_root, (*config.agent.driver_roots, *USUAL_ROOTS))
        self._inventory = Inventory(cache.node, settings.simulate, self._recheck_everything, drivers)
        self._registries = registry_clients(config)()
        self._hub = HubClient(settings.hub_token_file)
        repository = config.learning.repository
        learning = LearningRegistry(self._registries, repository, settings.learning_login) if repository else None
        access = RegistryAccess(manager.client, self._registries, self._hub, learning)
        self._metrics = metrics = AgentMetrics(manager.registry)
        capacity = Capacity(store, config.agent.store_size, self._current_trees, self._mounted_layers, metrics)
        self._puller = Puller(store, capacity, access, metrics, config.agent.parallel_pulls, self._recheck_everything)
        resolver = ContentResolver(manager.client, cache, self._inventory, store, self._puller)
        self._files = files = VolumeFiles(store.root)
        self._csi = _csi_mode(files, settings, config)
        modes = Modes(self._csi, FillMode(files))
        self._hub_syncs = syncs = HubSyncs(store.root / "learned", cache, self._new_hub_sync)
        metrics.spooled_bytes.set_function(syncs.spooled_bytes)
        self._pod_reports: PodReports = PodReports(node_name, lambda: self._monitor.all(), syncs.has_batches_of)  # noqa: PLW0108
        self._table = table = cache_table(config.caches)
        self._monitor = VolumeMonitor(files, modes, table, config.agent.volume_size, metrics, self._pod_reports.changed)
        self._volumes = VolumeManager(
            files, modes, resolver, self._monitor, manager.recorder, metrics, self._needs_cleanup.set
        )
        pods = manager.informer(NodePod, scope_of_pods(node_name))
        self._filler = Filler(pods, settings.kubelet_dir, self._volumes, manager.recorder)
        self._runtime = Runtime(
            settings.runtime_sockets, settings.kubelet_dir, settings.host_root, lambda: self._monitor.opens
        )
        self._tracker = Tracker(pods, cache, self._volumes, self._inventory, syncs, self._new_container)
        self._volumes.observer, self._monitor.on_learned_hits = self._tracker, self._tracker.note_hits
        self._cleaner = Cleaner(store, capacity, cache, self._puller, self._volumes, self._current_trees)
        self._taint = StartupTaint(node_name, config.agent.startup_taint)

        prefetch = Controller(Delivery, self._prefetch, name="prefetch")
        manager.add(prefetch.triggered_by(self._prefetch_trigger, delay=0.05))
        manager.add(reporter(node_name, self._report, self._report_trigger))
        manager.add(self._pod_reports.controller)
        manager.add(self._taint.controller)
        manager.add_task(self._once_synced)

    async def run(self) -> None:
        """Runs the agent. It serves volumes immediately, without waiting for the API server."""
        settings = self._settings
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._store.opened())
            self._delivery_cache.load()
            self._csi.remove_leftovers()
            self._volumes.load()
            self._hub_syncs.load()
            stack.push_async_callback(self._hub.close)
            await stack.enter_async_context(self._registries)
            stack.push_async_callback(self._cleaner.final_cleanup)
            stack.push_async_callback(self._puller.stop)
            stack.push_async_callback(self._volumes.stop)
            await self._inventory.refresh(patience=3)
            csi_socket = driver.socket_path(settings.kubelet_dir)
            await stack.enter_async_context(
                rpc.serving(csi_socket, driver.methods(settings.node_name, self._volumes, self._monitor))
            )
            _log.info("serving volumes", node=settings.node_name, socket=csi_socket)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(stay_registered(settings.kubelet_dir, self._taint.driver_registered))
                tasks.create_task(self._inventory.follow(self._node_changed))
                tasks.create_task(self._cleaner.run(self._needs_cleanup))
                tasks.create_task(self._monitor.run())
                tasks.create_task(self._filler.run())
                tasks.create_task(self._tracker.run())
                tasks.create_task(self._manager.run())

    def _new_hub_sync(self, spool: Spool, delivery: Delivery) -> HubSync:
        recorder = self._manager.recorder
        return HubSync(spool, delivery, self._store, self._puller, self._hub, recorder, self._metrics, self._published)

    def _new_container(self, description: Description, volumes: list[Volume], delivery: Delivery) -> CacheContainer:
        ids, has_ranks = [each.volume_id for each in volumes], description.has_ranks
        places = [place for each in volumes for place in places_in(each, self._files, self._table, has_ranks)]
        member = Membership(description, ids, places, delivery, self._volumes, self._manager.recorder)
        receiving = Receiving(places, member.id, self._store, self._puller, self._volumes, self._monitor)
        delivering = Delivering(receiving, self._hub, description.vote(member.expected.workload), has_ranks)
        return CacheContainer(member, delivering, self._runtime, self._monitor, self._manager.client, self._metrics)

    async def _once_synced(self) -> None:
        settings = self._settings
        self._needs_cleanup.set()
        self._tracker.changed.set()
        self._pod_reports.catch_up()
        if self._delivery_cache.node() is None:
            _log.warning("the Node does not exist, so nothing is reported or prefetched", node=settings.node_name)
        if settings.heartbeat_period:
            await heartbeat.renew_lease(
                self._manager.client, settings.namespace, settings.node_name, settings.heartbeat_period
            )

    def _published(self) -> None:
        self._tracker.changed.set()
        self._pod_reports.note_publication()

    def _report_and_clean_up(self) -> None:
        self._report_trigger.fire()
        self._tracker.changed.set()
        self._needs_cleanup.set()

    def _recheck_everything(self) -> None:
        self._prefetch_trigger.fire()
        self._report_and_clean_up()

    def _on_node(self, change: Change[Node]) -> None:
        if relevant_fields(change.old) != relevant_fields(change.new):
            self._node_changed.set()
            self._recheck_everything()

    async def _prefetch(self, delivery: Delivery, ctx: Context) -> Requeue | None:
        delays = [self._puller.prefetch(ref) for ref in self._refs_to_prefetch(delivery)]
        return Requeue(after=min(filter(None, delays))) if any(delays) else None

    def _refs_to_prefetch(self, delivery: Delivery) -> list[TreeRef]:
        return refs_to_prefetch(delivery, self._delivery_cache.node(), self._inventory.latest.host)

    def _current_trees(self) -> set[str]:
        refs = (ref for delivery in self._delivery_cache.deliveries() for ref in self._refs_to_prefetch(delivery))
        return {ref.key for ref in refs} | self._hub_syncs.held_trees()

    def _mounted_layers(self) -> set[Path]:
        return self._volumes.layers()

    def _report(self, node: Node) -> NodeReport:
        found, problem = self._inventory.latest, self._inventory.problem
        return report_on(node, self._delivery_cache.deliveries(), found, problem, self._puller.state_of)


def _csi_mode(files: VolumeFiles, settings: Settings, config: Config) -> CsiMode:
    may_overlay = config.agent.volume_mode != "copy"
    if may_overlay and not settings.selinux_context and enforces_selinux(settings.host_root):
        # The container runtime relabels a volume's files, which in an overlay copies each of them anyway.
        _log.info("volumes are copies, because the node enforces SELinux and --selinux-context is not set")
        may_overlay = False
    limit = config.agent.volume_size if config.agent.enforce_volume_size else None
    return CsiMode(files, settings.kubelet_dir, may_overlay, settings.selinux_context, limit)
