"""The mutating admission webhook for pods with the label tkm.io/cache or tkm.io/learn."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from prometheus_client import Counter

from tkm.api import TritonKernelCacheLearning
from tkm.api.cache import AnyCache
from tkm.api.core import Node
from tkm.api.names import CACHE_LABEL, FILL_LABEL, LEARN_LABEL, WARNINGS_ANNOTATION, delivery_name
from tkm.kube import Key, KubeError, Resource
from tkm.operator._cache_finder import UNKNOWN_CACHE_WAIT_SECONDS, CacheFinder, Found
from tkm.pods.containers import Json
from tkm.pods.empty_dirs import allow_scale_down, convert_to_fill
from tkm.pods.helper import Helper
from tkm.pods.injection import DELIVERIES, PodOptions, inject
from tkm.pods.label_mistakes import no_such_cache
from tkm.pods.learning import cache_for_namespace_label, default_delivery, hold_if_follower, warnings_for_teacher
from tkm.pods.scheduling import is_for_fargate, may_run_on
from tkm.runtime import Admission, Manager, Webhook

PATH = "/mutate-v1-pod"

_DELIVERY_WAIT_SECONDS, _CLASSES_SECONDS = 3.0, 10.0


class _AnyPod(Resource, api_version="v1", kind="Pod"):
    """A pod of which only the metadata is parsed, so that the webhook never rejects a spec that it cannot parse."""


class _DeviceClass(Resource, api_version="resource.k8s.io/v1", kind="DeviceClass", namespaced=False):
    spec: Mapping[str, Any] = {}


def _is_resolved(found: Found) -> bool:
    return found.delivery is not None and found.delivery.problem != "Resolving"


class Injector:
    def __init__(self, manager: Manager, helper: Helper, default_delivery: str, without_agent: Iterable[Node]) -> None:
        self._without_agent, self._client = without_agent, manager.client
        self._through_dra, self._classes_due = set[str](), 0.0
        self._helper, self._default_delivery = helper, default_delivery
        self._caches = CacheFinder(manager)
        self._learnings = manager.informer(TritonKernelCacheLearning)
        self._injections = Counter("tkm_injections", "Pods given a cache.", ["delivery"], registry=manager.registry)
        for delivery in DELIVERIES:
            self._injections.labels(delivery)
        self.webhook = Webhook(PATH, _AnyPod, self._admit, fail_open=True)

    async def _admit(self, request: Admission[_AnyPod]) -> None:
        metadata = request.object.metadata
        namespace = request.namespace or ""
        to_learn = metadata.labels.get(LEARN_LABEL)
        if request.operation != "CREATE" or not (name := to_learn or metadata.labels.get(CACHE_LABEL)):
            return
        warnings: list[str] = []
        cache, delivery = self._caches.find(name, namespace)
        await self._refresh_device_classes()
        options = self._options(request, cache, warnings)
        if options.delivery == "init":
            # An init container's digest is fixed at admission, so wait for a cache that was applied with the pod.
            seconds = _DELIVERY_WAIT_SECONDS if cache else UNKNOWN_CACHE_WAIT_SECONDS
            cache, delivery = await self._caches.wait_for(name, namespace, _is_resolved, seconds)
        elif cache is None and not to_learn:
            warnings.append(no_such_cache(name))
        volumes = len(request.draft["spec"].get("volumes") or ())
        warnings += inject(request.draft["spec"], name, options, cache, delivery, self._helper, teaches=bool(to_learn))
        if options.delivery == "fill" or FILL_LABEL in metadata.labels:
            convert_to_fill(request.draft)
        if to_learn and options.delivery != "init":
            learning = self._learnings.store.get(Key(delivery_name(Key(name, namespace))))
            hold_if_follower(request.draft, metadata, cache, learning.spec.warmed if learning else ())
        allow_scale_down(request.draft, volumes_before=volumes)
        if len(request.draft["spec"].get("volumes") or ()) > volumes:  # A reinvocation adds no volume.
            self._injections.labels(options.delivery).inc(not request.dry_run)
        # Annotate the pod too: nobody sees admission warnings when a controller creates the pod.
        if (annotation := "\n".join(warnings)) and annotation != metadata.annotations.get(WARNINGS_ANNOTATION):
            request.warnings += [f"TKM: {warning}" for warning in warnings]
            annotations = request.draft["metadata"].get("annotations") or {}
            request.draft["metadata"]["annotations"] = {**annotations, WARNINGS_ANNOTATION: annotation}

    async def _refresh_device_classes(self) -> None:
        """An informer would never sync on a cluster that lacks this API."""
        if time.monotonic() >= self._classes_due and any(True for _ in self._without_agent):
            with contextlib.suppress(KubeError, TimeoutError):
                async with asyncio.timeout(1):
                    classes = await self._client.list(_DeviceClass)
                self._through_dra = {each.spec.get("extendedResourceName", "") for each in classes}
            self._classes_due = time.monotonic() + _CLASSES_SECONDS

    def _options(self, request: Admission[_AnyPod], cache: AnyCache | None, warnings: list[str]) -> PodOptions:
        metadata, spec = request.object.metadata, request.draft["spec"]
        default = default_delivery(cache, metadata.labels, self._default_delivery)
        options = PodOptions.of(metadata.annotations, default, warnings)
        if options.delivery == "csi" and (place := self._place_without_agent(spec)):
            if options.attributes.get("required") == "true" or metadata.annotations.get("tkm.io/delivery") == "csi":
                warnings.append(f"the pod cannot start if it is scheduled to {place}, where no agent runs")
            else:
                warnings.append(f"using fill delivery, as the pod may be scheduled to {place}, where no agent runs")
                if "waitTimeout" in options.attributes:
                    warnings.append("tkm.io/wait-timeout therefore has no effect: set tkm.io/delivery: csi to keep it")
                options = replace(options, delivery="fill")
        if metadata.labels.get(LEARN_LABEL):
            account = spec.get("serviceAccountName") or "default"
            warnings += warnings_for_teacher(cache, metadata.labels, account, options.delivery)
        return options

    def _place_without_agent(self, spec: Json) -> str | None:
        """Names a place to which the pod could be scheduled, and where a CSI volume would never be mounted."""
        if is_for_fargate(spec):
            return "Fargate"
        return min(
            (node.metadata.name for node in self._without_agent if may_run_on(spec, node, self._through_dra)),
            default=None,
        )


async def _label_gpu_pod(request: Admission[_AnyPod]) -> None:
    """The API server then sends the pod to the next webhook, as it does any labelled pod."""
    labels = request.object.metadata.labels
    if name := cache_for_namespace_label(labels, request.draft["spec"]):
        request.draft["metadata"]["labels"] = {**labels, LEARN_LABEL: name}


NAMESPACE_WEBHOOK = Webhook("/label-gpu-pod", _AnyPod, _label_gpu_pod, fail_open=True)
