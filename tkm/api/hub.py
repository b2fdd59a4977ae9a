"""The requests that agents send to the hub, and the limits on them. Both sides are parts of TKM."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from tkm.api.delivery import Segment
from tkm.api.report import Nearest
from tkm.caches.learnable import Scope
from tkm.caches.origins import Origin
from tkm.caches.targets import Target
from tkm.images.model import TREE_NAME, VARIABLE_NAME
from tkm.kube import Model

AUDIENCE = "tkm-hub"
API = "learning/v2"
"""Change this path with the requests. An agent keeps its entries after a 404, but drops those that are invalid."""
TOKEN_HEADER = "X-TKM-Token"
"""The API server's proxy removes the header Authorization, so the CLI sends its token in this one."""
SERVICE = "tkm-hub"
DESCRIPTION_HEADER = "X-TKM-Description-Bytes"
"""The body of an upload is an `Upload` of this length, and then a layer with the entries' files."""
GRANT_SECONDS = 30
"""How long the hub waits for an entry from the agent that offered it first, before it asks another."""
VOTE_SECONDS = 0.25
"""How often a pod's agent asks whether the pod's gang is ready."""
MAX_KEYS, MAX_FILES_PER_ENTRY, MAX_FILES_PER_UPLOAD, MAX_FACTORS = 1000, 50_000, 65_536, 500
MAX_ENTRY_BYTES = 4 << 30
MAX_UPLOAD_BYTES = MAX_ENTRY_BYTES + (256 << 20)


def _plausible(target: Target) -> Target:
    """A target goes into API objects, so one that the API server would reject must not be stored."""
    texts = f"{target.backend}{target.arch}{target.product}{target.cpu_arch}"
    if len(texts) > 300 or not texts.isprintable() or target.warp_size not in (None, 32, 64):
        raise ValueError("it is no real target")
    return target


_Hash = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
_Name = Annotated[str, Field(max_length=512)]
_Factors = Annotated[Mapping[_Name, _Hash], Field(max_length=MAX_FACTORS)]


class Partition(Model):
    """The part of a cache that one segment belongs to. A key is unique within its partition."""

    tree: Annotated[str, Field(pattern=f"^{TREE_NAME}$")]
    target: Annotated[Target, AfterValidator(_plausible)]
    environment: _Hash | None = None
    scope: Scope | None = None

    @classmethod
    def of(cls, segment: Segment) -> Self:
        tree, target = segment.variant.tree.name, segment.variant.target
        return cls(tree=tree, target=target, environment=segment.environment, scope=segment.scope)


class Source(Model):
    """Describes the workload and the tree that a batch of entries came from."""

    workload: _Hash
    factors: _Factors = {}
    pod: _Name = ""
    image: _Name = ""
    """The image's name, with the digest that it had."""
    expected_for: _Hash
    env: Annotated[str, Field(pattern=f"^{VARIABLE_NAME}$")]
    location: Annotated[str, Field(max_length=1024)]
    is_of_gang: bool = False

    @classmethod
    def of(cls, segment: Segment) -> Self | None:
        """A segment does not list its workload's factors, so the hub cannot compare pods with a restored one."""
        tree, workload, expected_for = segment.variant.tree, segment.workload, segment.expected_for
        if not (workload and expected_for):
            return None
        image = tree.built_for or ""
        return cls(workload=workload, image=image, expected_for=expected_for, env=tree.env, location=segment.location)


class Offer(Model):
    epoch: int
    partition: Partition
    entries: Annotated[Mapping[_Name, Origin], Field(max_length=MAX_KEYS)]
    is_first: bool = False
    """True if these entries have not been offered before, so that any that the hub has were compiled twice."""
    replaces_until: float = 0
    """After a cold trial, the partition's entries that were learned until this time are dropped."""


class HitList(Model):
    """The environments of a running container, and the kernels that it has used. This keeps those from expiring."""

    epoch: int
    keys: Annotated[tuple[_Name, ...], Field(max_length=MAX_KEYS)]


class Grant(Model):
    wanted: tuple[str, ...] = ()
    """The offered keys that this agent should upload."""
    elsewhere: int = 0
    """The number of offered keys that another agent is uploading. If that fails, a later offer gets them."""


class Upload(Model):
    epoch: int
    partition: Partition
    source: Source | None = None
    origins: Mapping[_Name, Origin]
    size: Annotated[int, Field(ge=0)]
    """The bytes of the entries' files."""
    restores: _Name | None = None
    """The content of the lost segment that these entries are."""


class Holding(Model):
    """Says that a node holds a segment that the hub has lost."""

    epoch: int
    content: _Name


class Comparison(Model):
    """Asks which of the workloads that a cache knows is most like this one."""

    epoch: int
    factors: _Factors


class Compared(Model):
    nearest: Nearest | None = None


class Vote(Model):
    """Tells the hub what one container of a gang could be given at this moment."""

    gang: _Name
    size: Annotated[int, Field(ge=1)] | None = None
    pod: _Name
    container: _Name
    subject: _Hash
    has_gpu: bool = False
    state: _Name | None = None
    """A hash of the segments that are ready beside its volumes. It is empty if the cache has none for it, and None
    while the node is still fetching them.
    """
    is_too_late: bool = False
    """True if the container has begun to compile without them."""


class Verdict(Model):
    is_warm: bool | None = None
    """None until the gang's pods agree."""
