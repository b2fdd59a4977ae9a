"""Finds mistakes that would leave pods without a cache, and that Kubernetes accepts. These functions do no I/O."""

from collections.abc import Mapping
from difflib import get_close_matches

from tkm.api.names import CACHE_LABEL, LEARN_LABEL
from tkm.kube import ObjectMeta

_LABELS = (CACHE_LABEL, LEARN_LABEL)
_MAX_LABEL_VALUE = 63


def cache_named_by(labels_or_annotations: Mapping[str, str]) -> str | None:
    return labels_or_annotations.get(LEARN_LABEL) or labels_or_annotations.get(CACHE_LABEL)


def misplaced_labels(pod: ObjectMeta, workload: ObjectMeta | None = None) -> list[str]:
    """Returns warnings if a pod or a pod template lacks TKM's label, which was misspelt or written somewhere else."""
    if cache_named_by(pod.labels):
        return []
    warnings = [f"the label {label} is empty, so it names no cache" for label in _LABELS if label in pod.labels]
    for key in sorted(pod.labels.keys() - set(_LABELS)):
        meant = get_close_matches(key.lower(), _LABELS, n=1, cutoff=0.9)
        warnings += [f"the label {key} has no effect: write {each}" for each in meant]
    for label in _LABELS:
        if label in pod.annotations:
            warnings.append(f"{label} is an annotation, which has no effect: move it to the pod's labels")
            warnings += unusable_name(pod.annotations[label])
        elif workload and label in {*workload.labels, *workload.annotations} - {*pod.labels}:
            warnings.append(f"{label} has no effect on the workload itself: move it to the pod template's labels")
    return warnings


def unusable_name(cache: str) -> list[str]:
    if len(cache) <= _MAX_LABEL_VALUE:
        return []
    return [
        f"the label {CACHE_LABEL} cannot name this cache, because a label's value has at most {_MAX_LABEL_VALUE} "
        f"characters and the name has {len(cache)}: use a shorter name"
    ]


def no_such_cache(name: str) -> str:
    return f"no cache named {name} is available in this namespace yet, so pods start cold: check the name"
