"""TritonKernelCacheDelivery, with which the operator tells the agents what to serve."""

from collections.abc import Callable, Mapping, Sequence

from tkm.api.names import API_VERSION
from tkm.api.trial import Trial
from tkm.caches.learnable import Scope
from tkm.images.model import Variant
from tkm.kube import Key, Model, Resource
from tkm.oci.errors import BadReference
from tkm.oci.reference import parse_reference

NO_IMAGE = "NoImage"
"""The `problem` of a Delivery whose cache only learns."""

_Fitting = Callable[[Sequence[Variant]], Sequence[Variant]]


class CacheReference(Model):
    """A reference to a TritonKernelCache, or to a TritonKernelCacheCluster if it has no namespace."""

    name: str
    """The name of the cache."""
    namespace: str | None = None
    """The namespace of the cache. It is omitted for a TritonKernelCacheCluster."""
    uid: str
    """The UID of the cache, which distinguishes it from an earlier cache with the same name."""

    @property
    def key(self) -> Key:
        return Key(self.name, self.namespace)


class Revision(Model):
    """A trusted digest of a cache image, with everything that a node needs to choose layers and pull them."""

    repository: str
    """The image's registry and repository, without a tag."""
    digest: str
    """The digest of the whole image."""
    variants: tuple[Variant, ...]
    """The image's contents, with one entry for each cache directory (tree) and hardware target."""
    warnings: tuple[str, ...] = ()
    """Warnings about the image, such as a label that disagrees with its content."""
    signed_by: tuple[str, ...] = ()
    """The fingerprints of the signers whose signatures the operator verified."""
    resolved_from: str | None = None
    """The cacheImage that last resolved to this digest. An earlier release did not record it."""

    @property
    def built_for(self) -> tuple[str, ...]:
        return tuple(sorted({each.tree.built_for for each in self.variants if each.tree.built_for}))


class Segment(Model):
    """A batch of learned entries. It is a cache image with one variant, and a part of the cache's learned image."""

    digest: str
    """The digest of the segment's image."""
    variant: Variant
    """The segment's tree and target."""
    content: str = ""
    """A hash of the entries, by which the hub recognises them if a node gives them back."""
    lost_at: float | None = None
    """When the hub found that it no longer has the segment. Only nodes that hold it can serve it or give it back."""
    environment: str | None = None
    """A hash of all that must be equal in a pod that gets the entries."""
    scope: Scope | None = None
    """What that hash covers. Entries without a scope were learned under looser rules, so no pod gets them."""
    expected_for: str | None = None
    """A hash of the part of that which a pod's spec shows, so that agents can prepare before a container exists."""
    workload: str | None = None
    """A hash of all that decided what the newest entry's teacher compiled."""
    location: str = ""
    """The path at which that teacher saw the tree."""
    learned_at: float = 0
    """When the hub accepted the newest entry, in seconds since 1970."""
    entries: int = 0
    """The number of entries in the segment."""


class Hub(Model):
    """How agents reach the hub."""

    address: str
    """The hub's host and port."""
    ca: str
    """The authority of the hub's certificate, in PEM. It is new whenever the hub has started."""


class Learned(Model):
    """What a cache has learned, and who may add to it."""

    epoch: int = 0
    """The epoch in the cache's spec."""
    service_accounts: tuple[str, ...] = ()
    """The service accounts whose pods may teach."""
    deny: tuple[str, ...] = ()
    """The keys of the entries that no pod may get."""
    ignore: tuple[str, ...] = ()
    """The factors that are left out when pods are compared."""
    max_bytes: int | None = None
    """The most that the entries may take when unpacked."""
    expire_seconds: float | None = None
    """How long an entry is kept after it was learned or last used."""
    hub: Hub | None = None
    """The hub that has the segments. It is omitted until the hub has reported on this epoch."""
    segments: tuple[Segment, ...] = ()
    """The learned entries."""
    is_in_registry: bool | None = None
    """True if the segments are in the configuration's learning.repository, and not in the hub."""


class DeliverySpec(Model):
    """The revisions of a cache that agents may serve, and the pods that may get them."""

    cache: CacheReference
    """The cache that this Delivery belongs to."""
    revisions: tuple[Revision, ...] = ()
    """The trusted revisions of the cache image, newest first."""
    pull_secrets: Mapping[str, str] = {}
    """Maps each repository that needs a credential to the name of a Secret in pullSecretsNamespace."""
    pull_secrets_namespace: str | None = None
    """The namespace of those Secrets."""
    problem: str | None = None
    """A CamelCase word for why there is no revision. It is omitted if there is one."""
    node_selector: Mapping[str, str] = {}
    """Selects the nodes that prefetch the newest revision."""
    namespaces: tuple[str, ...] | None = None
    """The namespaces that match a cluster-scoped cache's namespaceSelector. If omitted, no namespace is excluded."""
    learned: Learned | None = None
    """What the cache has learned from pods. It is omitted if the cache does not learn."""
    is_learning_paused: bool | None = None
    """True while the cluster's policy forbids the cache to learn. Agents keep what they hold, and give it to no pod."""
    trials: tuple[Trial, ...] = ()
    """The workloads that start cold because they failed with the cache, and those that failed without it too."""

    def is_open_to(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


def ranked_by_image(revisions: Sequence[Revision], images: Sequence[str], fitting: _Fitting = tuple) -> list[Revision]:
    """Sorts revisions for a pod that runs these workload images. Among equals, the order is kept.

    First come those whose `fitting` variants were all built for one of the images, and then those with some such
    variant. A revision can match in part because, after an append, its targets may have been built for different
    images.
    """

    def rank(revision: Revision) -> tuple[bool, bool]:
        built_for = filter(None, (variant.tree.built_for for variant in fitting(revision.variants)))
        matches = [is_among(one, images) for one in built_for] or [False]
        return not all(matches), not any(matches)

    return sorted(revisions, key=rank)


def why_for_other_image(variants: Sequence[Variant], images: Sequence[str]) -> str | None:
    """Returns a reason if the variants record their workload images, and the pod runs none of them.

    Such a pod must start cold, because a compiler's key leaves out some of the code that it compiles.
    """
    built_for = sorted({variant.tree.built_for for variant in variants if variant.tree.built_for})
    if not built_for or not any(images) or any(is_among(one, images) for one in built_for):
        return None
    return (
        f"the cache was built for {', '.join(built_for)} and not for {', '.join(images)}: push or build a cache for "
        "the pod's image, or name a revision in the annotation tkm.io/digest if you know that it suits the pod"
    )


def is_among(image: str, images: Sequence[str]) -> bool:
    return any(_is_same_image(image, other) for other in images)


def _is_same_image(one: str, other: str) -> bool:
    """Compares two references by digest if both have one, and otherwise by name and tag."""
    try:
        first, second = parse_reference(one), parse_reference(other)
    except BadReference:
        return False
    if first.digest and second.digest:
        return first.digest == second.digest
    return (first.name, first.tag or first.version) == (second.name, second.tag or second.version)


class TritonKernelCacheDelivery(Resource, api_version=API_VERSION, namespaced=False):
    """Tells the node agents which verified revisions of one cache to serve. Only the operator writes it."""

    spec: DeliverySpec
