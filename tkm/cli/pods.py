"""Reads pods for `tkm status` and `tkm explain`, and tells why one runs without a cache."""

from tkm._common.errors import TkmError
from tkm.api.core import PodStatus
from tkm.api.names import CSI_DRIVER, WARNINGS_ANNOTATION
from tkm.api.report import PodReport
from tkm.cli import output
from tkm.cli.session import BadUsage
from tkm.kube import Client, LabelSelector, Model, NotFound, ObjectMeta, Resource
from tkm.pods.injection import INIT_CONTAINER
from tkm.pods.label_mistakes import cache_named_by, misplaced_labels
from tkm.pods.plans import Outcome


class _Csi(Model):
    driver: str = ""


class _Volume(Model):
    name: str
    csi: _Csi = _Csi()


class _Container(Model):
    name: str
    image: str = ""


class _Spec(Model):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class Pod(Resource, api_version="v1"):
    spec: _Spec = _Spec()
    status: PodStatus = PodStatus()

    @property
    def has_cache_volume(self) -> bool:
        return any(each.csi.driver == CSI_DRIVER or each.name.startswith("tkm-") for each in self.spec.volumes)

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def init_outcome(self) -> Outcome | None:
        return Outcome.of(self.status.containers.get(INIT_CONTAINER))

    def image_of(self, container: str) -> str:
        containers = (*self.spec.init_containers, *self.spec.containers)
        return next((each.image for each in containers if each.name == container), "")

    def why_cold(self, report: PodReport | None) -> str | None:
        """Returns a CamelCase reason if the pod is meant to have a cache, and is known to have none."""
        if report:
            is_warm = any(volume.state == "Warm" for volume in report.volumes)
            return None if is_warm else next((volume.reason for volume in report.volumes if volume.reason), None)
        if outcome := self.init_outcome:
            return None if outcome.trees else outcome.reason or "TreeNotFound"
        if self.has_cache_volume:
            return None
        if cache_named_by(self.metadata.labels):
            return "NotInjected" if WARNINGS_ANNOTATION in self.metadata.annotations else "MissedByWebhook"
        return "LabelIsAnnotation" if cache_named_by(self.metadata.annotations) else None


class _Template(Model):
    metadata: ObjectMeta = ObjectMeta()


class _WorkloadSpec(Model):
    selector: LabelSelector
    template: _Template = _Template()


_WORKLOADS = {
    "Deployment": ("apps/v1", "deploy"),
    "StatefulSet": ("apps/v1", "sts"),
    "DaemonSet": ("apps/v1", "ds"),
    "ReplicaSet": ("apps/v1", "rs"),
    "Job": ("batch/v1", "job"),
    "Pod": ("v1", "po"),
}


async def pods_named(client: Client, argument: str, namespace: str) -> list[Pod]:
    """Returns the pod that `argument` names, or the pods of a workload that it names in one of kubectl's spellings."""
    spelling, _, name = argument.rpartition("/")
    word = (spelling or "pod").lower().partition(".")[0]
    kinds = (kind for kind, (_, short) in _WORKLOADS.items() if word in (short, kind.lower(), f"{kind.lower()}s"))
    if (kind := next(kinds, None)) is None or not name:
        known = ", ".join(each.lower() for each in _WORKLOADS)
        raise BadUsage(f"cannot explain {argument}: name a pod, or write KIND/NAME with one of these kinds: {known}")

    class Workload(Resource, api_version=_WORKLOADS[kind][0], kind=kind):
        spec: _WorkloadSpec

    try:
        if kind == "Pod":
            return [await client.get(Pod, name, namespace=namespace)]
        workload = await client.get(Workload, name, namespace=namespace)
    except NotFound:
        raise TkmError(
            f"there is no {kind.lower()} {name} in the namespace {namespace}: check its name, or name its namespace "
            "with -n. For a cache, run `tkm status`"
        ) from None
    output.warn(misplaced_labels(workload.spec.template.metadata, workload.metadata))
    if not (pods := await client.list(Pod, namespace=namespace, labels=workload.spec.selector)):
        raise TkmError(f"the {kind.lower()} {name} has no pods: `kubectl describe {kind.lower()} {name}` may say why")
    return pods
