"""The parts of the agent that learning uses."""

from dataclasses import dataclass
from pathlib import Path

from tkm._hub_client import HubClient
from tkm.agent.metrics import AgentMetrics
from tkm.agent.pull.puller import Puller
from tkm.agent.store.store import TreeStore
from tkm.agent.volumes.files import VolumeFiles
from tkm.agent.volumes.manager import VolumeManager
from tkm.agent.volumes.monitor import VolumeMonitor
from tkm.caches.kinds import CacheTable
from tkm.gpus.inventory import Inventory
from tkm.kube import Client
from tkm.runtime import Recorder


@dataclass(frozen=True)
class Services:
    client: Client
    kubelet_dir: Path
    host_root: Path
    table: CacheTable
    recorder: Recorder
    metrics: AgentMetrics
    inventory: Inventory
    store: TreeStore
    puller: Puller
    hub: HubClient
    files: VolumeFiles
    volumes: VolumeManager
    monitor: VolumeMonitor
