"""Adds the cache's volumes and variables to a labelled pod. These functions do no I/O."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tkm._common.durations import seconds
from tkm._common.errors import TkmError
from tkm.api.cache import AnyCache
from tkm.api.delivery import DeliverySpec, Revision, ranked_by_image, why_for_other_image
from tkm.api.names import CSI_DRIVER, FILL_ANNOTATION, GPU_ANNOTATION, WARNINGS_ANNOTATION, WORKLOAD_ANNOTATION
from tkm.caches.targets import parse_gpu
from tkm.kube import parse_quantity
from tkm.oci.reference import DIGEST
from tkm.pods.containers import Json, asks_for_gpu, items
from tkm.pods.helper import DEFAULT_RESOURCES, Helper
from tkm.pods.other_caches import WITH_OWN_VOLUMES, OtherCaches
from tkm.pods.placement import Placement
from tkm.pods.plans import Plan
from tkm.runtime import Denied

DELIVERIES = ("csi", "fill", "init")
INIT_CONTAINER = "tkm-cache"

_MIN_HELPER_MEMORY = 256 << 20


@dataclass(frozen=True)
class PodOptions:
    """The options in a pod's tkm.io annotations. An invalid annotation is ignored with a warning."""

    delivery: str
    containers: Sequence[str]
    keep_env: Sequence[str]
    attributes: Mapping[str, str]

    @classmethod
    def of(cls, annotations: Mapping[str, str], default_delivery: str, warnings: list[str]) -> "PodOptions":
        unread = {name: value for name, value in annotations.items() if name.startswith("tkm.io/")}
        for written_by_tkm in (WARNINGS_ANNOTATION, FILL_ANNOTATION, WORKLOAD_ANNOTATION):
            unread.pop(written_by_tkm, None)

        def checked(name: str, is_valid: Callable[[str], object], hint: str) -> str | None:
            if (value := unread.pop(name, "").strip()) and not _passes(is_valid, value):
                warnings.append(f"ignoring the annotation {name}: its value must be {hint}")
                return None
            return value or None

        def listed(name: str) -> list[str]:
            return unread.pop(name, "").replace(",", " ").split()

        attributes = {
            "digest": checked("tkm.io/digest", re.compile(DIGEST).fullmatch, "a digest from status.revisions"),
            "gpu": checked(GPU_ANNOTATION, parse_gpu, "a GPU such as cuda:90"),
            "required": checked("tkm.io/required", ("true", "false").__contains__, "true or false"),
            "waitTimeout": checked("tkm.io/wait-timeout", lambda text: seconds(text) >= 0, "a duration such as 2m"),
        }
        stated = checked("tkm.io/delivery", DELIVERIES.__contains__, "csi, fill or init")
        given = {name: value for name, value in attributes.items() if value}
        delivery = stated or default_delivery
        if delivery == "fill" and given.get("required") == "true":
            delivery = "csi"
            if stated:
                warnings.append("using csi delivery, because fill cannot make a pod wait for a required cache")
        elif delivery == "fill" and "waitTimeout" in given:
            del given["waitTimeout"]
            warnings.append("ignoring the annotation tkm.io/wait-timeout: with fill delivery, a pod never waits")
        options = cls(delivery, listed("tkm.io/containers"), listed("tkm.io/keep-env"), given)
        warnings += [f"ignoring the unknown annotation {name}: check its spelling" for name in sorted(unread)]
        return options


def _passes(check: Callable[[str], object], value: str) -> bool:
    try:
        return bool(check(value))
    except (ValueError, TkmError):
        return False


def inject(
    spec: Json,
    cache_name: str,
    options: PodOptions,
    cache: AnyCache | None,
    delivery: DeliverySpec | None,
    helper: Helper,
    teaches: bool = False,
) -> list[str]:
    """Edits `spec` in place and returns warnings. The cache and its Delivery need not exist yet.

    For fill delivery it adds CSI volumes, which `empty_dirs.convert_to_fill` then replaces.
    """
    warnings: list[str] = []
    served = containers_to_serve(spec, options.containers, warnings)
    images = list(dict.fromkeys(container.get("image") or "" for container in served))
    revisions = _revisions(options.attributes, delivery, images)
    variants = revisions[0].variants if revisions else ()
    shipped = {variant.tree.name: variant.tree for variant in variants}
    learns = options.delivery != "init" and (bool(cache.spec.learn) if cache else teaches)
    caches = OtherCaches(helper.table, cache.spec.trees if cache else (), shipped, learns=learns)
    awaits_image = not (delivery and delivery.revisions) and (bool(cache.spec.cache_image) if cache else not teaches)
    warnings += [
        f"the pod does not get the image's tree {name}: list it in the cache's spec.trees" for name in caches.unplaced()
    ]

    def volume(own: Mapping[str, str]) -> Json:
        if options.delivery == "init":
            return {"emptyDir": {}}
        attributes = {"cacheName": cache_name, **own, "optional": "true", "images": ",".join(images)}
        if spec.get("hostUsers") is False:  # An overlay cannot be ID-mapped into the pod's user namespace.
            attributes["copy"] = "true"
        return {"csi": {"driver": CSI_DRIVER, "volumeAttributes": {**attributes, **options.attributes}}}

    every_variable = [
        *(variable for row in helper.table for variable in (row.env, *row.settings)),
        *(tree.env for tree in caches.declared),
    ]
    kept = every_variable if list(options.keep_env) == ["true"] else options.keep_env
    placement = Placement(spec, caches, volume, kept, always=WITH_OWN_VOLUMES if awaits_image else shipped)
    for container in served:
        placement.serve(container)
    has_init_container = any(each.get("name") == INIT_CONTAINER for each in spec.get("initContainers") or ())
    if options.delivery == "init" and placement.placed and not has_init_container:
        plan = _plan(options.attributes, revisions, images)
        if plan.image is None:
            why = why_for_other_image(variants, images) or f"the cache {cache_name} has no such trusted revision yet"
            if plan.required:  # The digest is fixed at admission, so the pod could never start.
                raise Denied(f"the cache is required, and {why}")
            warnings.append(f"starting cold: {why}")
        # A pod cannot mount a cluster-scoped cache's Secrets, so it then uses only its own imagePullSecrets.
        own = cache.spec.image_pull_secrets if cache and cache.metadata.namespace else ()
        logins = [*(each.name for each in own), *(each.get("name") for each in spec.get("imagePullSecrets") or ())]
        container = helper.container(
            spec,
            INIT_CONTAINER,
            plan,
            caches=[each for each in placement.placed if not each.is_shared or each.tree.name in shipped],
            logins=[*filter(None, dict.fromkeys(logins))],
            beside=_container_for_helper_to_copy(served),
        )
        items(spec, "initContainers").insert(0, container)
    return warnings + placement.warnings


def _container_for_helper_to_copy(served: Sequence[Json]) -> Json:
    """Returns the container whose resources and user the helper copies.

    A memory limit that is too low is replaced, because an OOM-killed helper would keep the pod from starting.
    """

    def memory(container: Json) -> float:
        limit = ((container.get("resources") or {}).get("limits") or {}).get("memory")
        return float(parse_quantity(str(limit))) if limit else float("inf")

    largest = max(served, key=lambda each: (asks_for_gpu(each), memory(each)))
    return largest if memory(largest) >= _MIN_HELPER_MEMORY else {**largest, "resources": DEFAULT_RESOURCES}


def containers_to_serve(spec: Json, named: Sequence[str], warnings: list[str]) -> list[Json]:
    """Returns the named containers, or else those that request a GPU, or else all but the init containers."""
    ordinary = spec.get("containers") or []
    every = [each for each in (*ordinary, *(spec.get("initContainers") or ())) if each.get("name") != INIT_CONTAINER]
    if unknown := set(named) - {each.get("name") for each in every}:
        warnings.append(f"the annotation tkm.io/containers names {', '.join(sorted(unknown))}, which the pod lacks")
    if named:
        return [each for each in every if each.get("name") in named]
    return list(filter(asks_for_gpu, every)) or ordinary


def _revisions(attributes: Mapping[str, str], delivery: DeliverySpec | None, images: Sequence[str]) -> list[Revision]:
    """Returns the revisions that the pod may get, the best first. Its GPU is not known before it has a node."""
    ranked = ranked_by_image(delivery.revisions if delivery else (), images)
    return [each for each in ranked if each.digest == attributes.get("digest", each.digest)]


def _plan(attributes: Mapping[str, str], revisions: Sequence[Revision], images: Sequence[str]) -> Plan:
    if "digest" not in attributes:
        revisions = [each for each in revisions if not why_for_other_image(each.variants, images)]
    references = [f"{each.repository}@{each.digest}" for each in revisions]
    return Plan(
        step="deliver",
        image=next(iter(references), None),
        other_revisions=tuple(references[1:]),
        gpu=attributes.get("gpu"),
        required=attributes.get("required") == "true",
        seconds=seconds(attributes.get("waitTimeout", "2m")),
    )
