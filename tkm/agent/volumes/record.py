"""The record of a published volume, which the agent keeps in its store."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tkm.agent.volumes.empty_dirs import is_empty_dir
from tkm.api.core import Pod
from tkm.api.revision_choice import RevisionChoice
from tkm.api.trial import Given
from tkm.kube import Model, ObjectMeta

_LASTING_REASONS = ("Incompatible", "AmbiguousGPU", "TreeNotFound", "NoRoomForCopy")


class Enrolment(Model):
    """How a volume takes part in its cache's learning."""

    cache_uid: str
    epoch: int
    attempt: int | None = None
    """The container's latest restart count, once it exists."""
    factors: Mapping[str, str] | None = None
    """What decided then what the container compiles."""
    may_teach: bool = False
    """False once the volume may hold something that the container's factors do not describe."""
    is_cold: bool = False
    """True while the cache's files are set aside for a cold trial."""
    trials: Mapping[str, Any] = {}
    """The container's failures and cold trials so far."""
    given: Given | None = None


class _Asked(Model):
    """What the pod asked for. This never changes."""

    volume_id: str
    target: Path
    pod_name: str
    namespace: str
    pod_uid: str
    attributes: Mapping[str, str]
    room_for_copies: int | None = None
    """For an emptyDir, the most bytes that the agent may copy into all of the pod's volumes."""


class _Chosen(Model):
    """What the manager chose of the cache's image, or why it chose nothing."""

    delivery: str | None = None
    digest: str | None = None
    choice: RevisionChoice | None = None
    tree: str | None = None
    kind: str | None = None
    env: str | None = None
    trees: tuple[str, ...] = ()
    """For a volume of several trees, the names of the trees that it got."""
    misplaced: Mapping[str, str] = {}
    """A warning for each tree that was captured at another path, by the tree's directory in the volume."""
    targets: tuple[str, ...] = ()
    kernel_seconds: float = 0
    """How long the Triton kernels of those trees took to compile."""
    reason: str | None = None
    message: str | None = None


class _Created(Model):
    """What the delivery mode put on disk."""

    boot_id: str
    mode: Literal["overlay", "copy", "cold"] = "cold"
    layers: tuple[str, ...] = ()
    """Directories in the store, topmost first."""
    handed_over_ns: int = 0
    """When the volume was published. The pod wrote every file that is newer."""
    on_disk: Path | None = None
    """The volume's directory on its pod's disk of bounded size, if it has one."""
    copied_bytes: int = 0
    copied_at: Mapping[str, float] = {}
    """When the agent had copied each of the volume's directories in the store, if the pod did not wait for that."""
    filled_at: float | None = None
    """When the first of those copies was complete."""


class _Learned(Model):
    """What the agent adds once it follows the volume's container."""

    gpus: int | None = None
    """The number of GPUs that the container has, once that is known."""
    enrolment: Enrolment | None = None
    teaches: bool = False
    learned_layers: tuple[str, ...] = ()
    """The directories in the store from which learned entries were last copied into the volume."""
    learned_parts: Mapping[str, Mapping[str, tuple[str, ...]]] = {}
    """The same directories, by a tree and a scope, and then by their segment's digest."""
    learned_entries: int = 0


class Volume(_Asked, _Chosen, _Created, _Learned):
    """The four parts have different writers. They are stored as one flat object, as version 1 of the store requires."""

    @property
    def is_empty_dir(self) -> bool:
        """True if the agent only fills the volume, whereas the kubelet creates and removes it."""
        return is_empty_dir(self.target)

    @property
    def may_yet_be_filled(self) -> bool:
        """True for an emptyDir that is cold for a reason that can pass, such as a registry that is down."""
        return self.is_empty_dir and not self.layers and self.reason not in (None, *_LASTING_REASONS)

    @property
    def state(self) -> Literal["Warm", "Cold", "Absent"]:
        return "Warm" if self.layers or self.learned_layers else "Cold" if self.reason else "Absent"

    @property
    def pod(self) -> Pod:
        return Pod(metadata=ObjectMeta(name=self.pod_name, namespace=self.namespace, uid=self.pod_uid))
