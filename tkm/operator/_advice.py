"""The webhook that warns the author of a workload or a cache about mistakes. It never edits or rejects an object."""

from tkm.api.names import CACHE_LABEL, LEARN_LABEL
from tkm.caches.kinds import CacheTable
from tkm.kube import ObjectMeta, Resource
from tkm.operator._cache_finder import UNKNOWN_CACHE_WAIT_SECONDS, CacheFinder
from tkm.pods.containers import Json
from tkm.pods.injection import PodOptions, containers_to_serve
from tkm.pods.kept_trees import kept_trees, kept_trees_warning
from tkm.pods.label_mistakes import misplaced_labels, no_such_cache, unusable_name
from tkm.runtime import Admission, Webhook

PATH = "/warn"


class _AnyObject(Resource):
    pass


class Adviser:
    def __init__(self, caches: CacheFinder, table: CacheTable) -> None:
        self._caches, self._table = caches, table
        self.webhook = Webhook(PATH, _AnyObject, self._admit, fail_open=True)

    async def _admit(self, request: Admission[_AnyObject]) -> None:
        metadata, spec = request.object.metadata, request.draft.get("spec") or {}
        match request.draft.get("kind"):
            case "TritonKernelCache" | "TritonKernelCacheCluster":
                warnings = unusable_name(metadata.name)
            case "TritonKernelCacheBuild":
                warnings = unusable_name(spec.get("cacheName") or "")
            case "Pod":
                warnings = misplaced_labels(metadata)
            case _:
                template = ((spec.get("jobTemplate") or {}).get("spec") or spec).get("template") or {}
                pod = ObjectMeta.model_validate(template.get("metadata") or {})
                warnings = misplaced_labels(pod, metadata) or await self._about_label(
                    pod, template.get("spec") or {}, request.namespace or ""
                )
        request.warnings += [f"TKM: {warning}" for warning in warnings]

    async def _about_label(self, pod: ObjectMeta, spec: Json, namespace: str) -> list[str]:
        warnings: list[str] = []
        options = PodOptions.of(pod.annotations, "csi", warnings)
        if name := pod.labels.get(LEARN_LABEL):
            delivery = self._caches.find(name, namespace).delivery
            shipped = {
                variant.tree.name for each in (delivery.revisions if delivery else ()) for variant in each.variants
            }
            for container in containers_to_serve(spec, options.containers, []):
                kept = kept_trees(spec, container, self._table, but_for=shipped)
                warnings += filter(None, [kept_trees_warning(container, kept, self._table)])
        # The label tkm.io/learn creates its cache.
        if (name := pod.labels.get(CACHE_LABEL)) and not pod.labels.get(LEARN_LABEL):
            found = await self._caches.wait_for(name, namespace, lambda found: found.cache, UNKNOWN_CACHE_WAIT_SECONDS)
            warnings += [] if found.cache else [no_such_cache(name)]
        return warnings
