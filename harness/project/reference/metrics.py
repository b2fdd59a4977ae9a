"""The metrics, from the registries of daemons that are built but not started."""

import inspect
from pathlib import Path
from unittest.mock import Mock

from prometheus_client import CollectorRegistry

from harness.project.reference.tables import as_code, header, row
from tkm.agent.metrics import AgentMetrics
from tkm.hub.server import Server
from tkm.kube import Client
from tkm.kube._credentials import Cluster
from tkm.operator import add_controllers, add_injection
from tkm.runtime import Manager, WebhookServer
from tkm.runtime._metrics import Metrics


def metrics():
    yield "## Metrics\n"
    library = _families(_registry_of(Metrics))
    for title, families in (
        (
            "The operator's metrics",
            {name: each for name, each in _families(_operator()).items() if name not in library},
        ),
        ("The agent's metrics", _families(_registry_of(AgentMetrics))),
        ("The hub's metrics", _families(_registry_of(Server))),
        ("The library's metrics, which all three serve", library),
    ):
        yield f"### {title}\n\n" + header("Metric", "Type", "Labels", "Meaning")
        yield from (row(name, *cells) for name, cells in sorted(families.items()))
        yield ""


def _registry_of(owner):
    registry = CollectorRegistry()
    owner(**{name: registry if name == "registry" else Mock() for name in inspect.signature(owner).parameters})
    return registry


def _operator():
    client = Client(Cluster("https://unused.invalid", None, "default"), field_manager="reference")
    manager = Manager(client, webhooks=WebhookServer(cert_dir=Path()), registry=CollectorRegistry())
    add_controllers(manager)
    add_injection(manager)
    return manager.registry


def _families(registry):
    # A family with no sample yet shows its labels only in a private attribute, its own or its collector's.
    return {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            as_code(getattr(family, "_labelnames", None) or getattr(collector, "_labelnames", ())) or "-",
            family.documentation,
        )
        for collector in registry._collector_to_names
        for family in collector.collect()
    }
