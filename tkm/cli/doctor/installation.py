"""Reads the parts of an installation that the checks look at."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tkm._config import Config
from tkm.api.core import PodStatus
from tkm.api.names import AGENT_LABELS
from tkm.kube import Client, NotFound, Resource, find_condition


class OwnPod(Resource, api_version="v1", kind="Pod"):
    spec: Mapping[str, Any] = {}
    status: PodStatus = PodStatus()

    @property
    def is_ready(self) -> bool:
        ready = find_condition(self.status.conditions, "Ready")
        return ready is not None and ready.holds

    @property
    def image(self) -> str:
        return str(self.spec["containers"][0]["image"])

    @property
    def why_not_ready(self) -> str:
        waiting = (each.state.waiting for each in self.status.containers.values() if each.state.waiting)
        failing = (each for each in self.status.conditions if not each.holds and each.message)
        return next((each.reason for each in waiting), None) or next((each.message for each in failing), "not Ready")

    def volume(self, name: str) -> Mapping[str, Any]:
        return next((each for each in self.spec.get("volumes", ()) if each["name"] == name), {})


class _ConfigMap(Resource, api_version="v1", kind="ConfigMap"):
    data: Mapping[str, str] = {}


@dataclass(frozen=True)
class Installation:
    client: Client
    namespace: str
    """The namespace in which the user wants to learn."""

    async def pods(self, component: str) -> list[OwnPod]:
        pods = await self.client.list(OwnPod, labels={**AGENT_LABELS, "app.kubernetes.io/component": component})
        return [
            pod for pod in pods if not pod.metadata.deletion_timestamp and pod.status.phase in ("Pending", "Running")
        ]

    async def config(self) -> Config:
        """Returns the configuration that the operator's pods mount. Raises BadConfig if it is invalid."""
        text = ""
        for pod in (await self.pods("operator"))[:1]:
            for source in pod.volume("config").get("projected", {}).get("sources", [pod.volume("config")]):
                try:
                    found = await self.client.get(_ConfigMap, source["configMap"]["name"], namespace=pod.key.namespace)
                except (NotFound, KeyError):
                    continue
                text = found.data.get("config.yaml", text)
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "config.yaml")).write_text(text)
            return Config.load(file)
