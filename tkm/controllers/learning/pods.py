"""The parts of labelled pods that the operator reads, and how it watches them."""

from typing import ClassVar, Self

from tkm.api.names import CACHE_LABEL, FOLLOWER_GATE, LEARN_LABEL, WORKLOAD_ANNOTATION
from tkm.informers import Index, Scope
from tkm.kube import Key, LabelRequirement, LabelSelector, Model, Resource
from tkm.runtime import Predicate, changed


class _Spec(Model):
    node_name: str = ""
    service_account_name: str = "default"


class LabelledPod(Resource, api_version="v1", kind="Pod"):
    label: ClassVar[str]
    spec: _Spec = _Spec()

    @property
    def cache(self) -> Key:
        return Key(self.metadata.labels.get(self.label, ""), self.metadata.namespace)

    def trimmed(self) -> Self:
        """The operator keeps every labelled pod in memory, so it drops the parts that it does not read."""
        kept = {key: value for key, value in self.metadata.annotations.items() if key == WORKLOAD_ANNOTATION}
        unread = {"annotations": kept, "labels": {self.label: self.cache.name}, "owner_references": ()}
        return self.model_copy(update={"metadata": self.metadata.model_copy(update=unread)})


class _Gate(Model):
    name: str


class _TeacherSpec(_Spec):
    scheduling_gates: tuple[_Gate, ...] = ()


class _Condition(Model):
    type: str
    status: str


class _Status(Model):
    phase: str = "Pending"
    conditions: tuple[_Condition, ...] = ()


class TeacherPod(LabelledPod):
    label = LEARN_LABEL
    spec: _TeacherSpec = _TeacherSpec()
    status: _Status = _Status()

    @property
    def is_gated(self) -> bool:
        return any(gate.name == FOLLOWER_GATE for gate in self.spec.scheduling_gates)

    @property
    def is_ready(self) -> bool:
        return any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)

    @property
    def has_ended(self) -> bool:
        return bool(self.metadata.deletion_timestamp) or self.status.phase in ("Succeeded", "Failed")


class ReaderPod(LabelledPod):
    label = CACHE_LABEL


def scope_of(label: str) -> Scope:
    selector = LabelSelector(match_expressions=(LabelRequirement(key=label, operator="Exists"),))
    return Scope(labels=selector, transform=LabelledPod.trimmed)


TEACHERS, READERS = Index(TeacherPod, lambda pod: [pod.cache]), Index(ReaderPod, lambda pod: [pod.cache])
MOVED: Predicate[LabelledPod] = changed(lambda pod: (pod.metadata.uid, pod.cache, pod.spec.node_name))
