"""Controllers, and the manager that runs them with election, probes, metrics and webhooks."""

from tkm.runtime._admission import Admission, Denied, Webhook, WebhookServer
from tkm.runtime._context import Context
from tkm.runtime._controller import Controller, Requeue, TerminalError, Trigger
from tkm.runtime._conversion import ConversionWebhook
from tkm.runtime._election import LeadershipLost, Lease
from tkm.runtime._events import Recorder
from tkm.runtime._manager import Manager, SyncTimeout
from tkm.runtime._metrics_server import MetricsServer
from tkm.runtime._own_certificate import OwnCertificate
from tkm.runtime._predicates import (
    Predicate,
    annotations_changed,
    changed,
    generation_changed,
    labels_changed,
    resource_version_changed,
)
from tkm.runtime._queue import Backoff
from tkm.runtime._signals import run_until_signalled, tune_garbage_collector

__all__ = [
    "Admission",
    "Backoff",
    "Context",
    "Controller",
    "ConversionWebhook",
    "Denied",
    "LeadershipLost",
    "Lease",
    "Manager",
    "MetricsServer",
    "OwnCertificate",
    "Predicate",
    "Recorder",
    "Requeue",
    "SyncTimeout",
    "TerminalError",
    "Trigger",
    "Webhook",
    "WebhookServer",
    "annotations_changed",
    "changed",
    "generation_changed",
    "labels_changed",
    "resource_version_changed",
    "run_until_signalled",
    "tune_garbage_collector",
]
