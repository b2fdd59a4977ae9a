"""Creates the pod templates of a build. These functions do no I/O.

Steps that must run in order are init containers, and a server is a sidecar (an init container that keeps running).
In this table, init containers are left of the bar, and brackets mark optional containers:

preflight                                                                              |  tkm-preflight
compile    [the template's init containers]            workload  [warm-up]  tkm-pack   |  tkm-push
prove      tkm-cache  tkm-watch  [the template's ...]  workload  [warm-up]             |  tkm-check
publish                                                                                |  tkm-publish
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tkm._common.errors import TkmError
from tkm._config.builds import Accelerator
from tkm.api.build import BuildSpec, BuildTarget
from tkm.api.names import GPU_ANNOTATION
from tkm.oci.reference import parse_reference
from tkm.pods.cloud_identity import copy_identity, withhold_identity
from tkm.pods.containers import Json, items, resource_names, set_default, without_nulls
from tkm.pods.helper import DEFAULT_RESOURCES, SCRATCH, Helper, mount, security_context
from tkm.pods.injection import INIT_CONTAINER
from tkm.pods.other_caches import OtherCaches
from tkm.pods.placement import Placement
from tkm.pods.plans import WATCH_SOCKET, Plan
from tkm.pods.references import volumes_for_references

PACK, PUSH, WATCH, CHECK, PUBLISH = "tkm-pack", "tkm-push", "tkm-watch", "tkm-check", "tkm-publish"
WARMUP = "warmup"

_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_HOST_LABELS = ("kubernetes.io/os", "kubernetes.io/arch", "iam.gke.io/gke-metadata-server-enabled")
_LABELS_FOR_WEBHOOKS = ("azure.workload.identity/", "sidecar.istio.io/", "istio.io/")
"""These labels configure a pod, and do not say which application it belongs to."""
_NOT_EVICTED_BY_AUTOSCALERS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
"""An evicted run starts again from nothing. Both autoscalers ignore these annotations once the pod has ended."""
_FIELDS_FOR_PUBLISHING = (
    "imagePullSecrets",
    "securityContext",
    "serviceAccountName",
    "dnsPolicy",
    "dnsConfig",
    "hostAliases",
)


class BadTemplate(TkmError):
    reason = "InvalidTemplate"


@dataclass(frozen=True)
class BuildPods:
    spec: BuildSpec
    helper: Helper
    accelerators: Mapping[str, Accelerator]

    @property
    def run_names(self) -> tuple[str, str]:
        """The names of the container whose start begins a run, and of the container whose exit ends it."""
        workload = self._template()["spec"]["containers"][0]["name"]
        return workload, (self.spec.warmup or {}).get("name", WARMUP) if self._is_server else workload

    @property
    def omitted_labels(self) -> list[str]:
        """The template's labels that the build's pods do not get."""
        given = self._template().get("metadata", {})
        return sorted(given.get("labels", {}).keys() - self._metadata(given)["labels"].keys())

    @property
    def _is_server(self) -> bool:
        return bool(self.spec.warmup or (self.spec.workload_ref and self.spec.workload_ref.kind != "Job"))

    def preflight(self) -> Json:
        """Returns the pod template that checks the Secrets, the key and the right to push, without a GPU."""
        template = self._without_workload("tkm-preflight", Plan(step="preflight", image=self.spec.output.image))
        spec = template["spec"]
        if pull_secret := self.spec.output.pull_secret:
            mount(spec, spec["containers"][0], "pull-login", {"secret": {"secretName": pull_secret.name}})
        of_workload = (self._workload_pod(target)[0]["spec"] for target in self.spec.targets)
        for number, source in enumerate(volumes_for_references(of_workload)):
            mount(spec, spec["containers"][0], f"needed/{number}", source)
        return template

    def compiling(self, target: BuildTarget) -> Json:
        """Returns the pod template for the first run, which compiles the cache and pushes it by digest."""
        template, workload, placement = self._workload_pod(target)
        plan = Plan(step="pack", built_for=str(parse_reference(workload["image"])), strip=self.spec.output.strip)
        spec, packer = template["spec"], _same_user(workload)
        spec["initContainers"].append(self._helper(spec, PACK, plan, placement, packer))
        output = self.spec.output
        plan = Plan(step="push", image=output.image, target_name=target.name, will_be_signed=bool(output.signing_key))
        spec["containers"] = [self._registry_helper(spec, PUSH, plan, None, packer)]
        return template

    def proving(self, target: BuildTarget, digest: str, owner: tuple[int | None, int | None] = (None, None)) -> Json:
        """Returns the pod template for the second run. `owner` is the UID and GID of the first run's files."""
        template, workload, placement = self._workload_pod(target)
        gpu = template["metadata"].get("annotations", {}).get(GPU_ANNOTATION)
        plan = Plan(
            step="deliver", image=str(parse_reference(self.spec.output.image).at(digest)), gpu=gpu, required=True
        )
        spec, checker = template["spec"], _same_user(workload)
        # Sharing processes is safe here: only tkm-cache holds a secret, and it exits before the workload starts.
        if spec.setdefault("shareProcessNamespace", True):
            spec["initContainers"].insert(0, self._watcher(spec, workload, placement, *owner))
        spec["initContainers"].insert(0, self._registry_helper(spec, INIT_CONTAINER, plan, placement, workload))
        spec["containers"] = [self._helper(spec, CHECK, Plan(step="check"), placement, checker)]
        return template

    def publishing(self, digests: Sequence[str]) -> Json:
        """Returns the pod template that publishes the image."""
        return self._without_workload(
            PUBLISH, Plan(step="publish", image=self.spec.output.image, digests=tuple(digests))
        )

    def _without_workload(self, name: str, plan: Plan) -> Json:
        """Returns a pod that runs none of the user's containers, on any node that a target's pods could use."""
        given = (template := self._template())["spec"]
        spec = {key: given[key] for key in _FIELDS_FOR_PUBLISHING if key in given}
        spec["nodeSelector"] = {
            key: value for key, value in given.get("nodeSelector", {}).items() if key in _HOST_LABELS
        }
        tolerations = [
            *given.get("tolerations", ()),
            *(each for target in self.spec.targets for each in target.tolerations),
        ]
        spec |= {"restartPolicy": "Never", "automountServiceAccountToken": False, "tolerations": tolerations}
        spec["containers"] = [container := self._registry_helper(spec, name, plan, None, None)]
        copy_identity(plan.image, given, spec, container)
        if key := self.spec.output.signing_key:
            mount(spec, container, "key", {"secret": {"secretName": key.name}})
        return {"metadata": self._metadata(template.get("metadata", {})), "spec": spec}

    def _watcher(self, spec: Json, workload: Json, placement: Placement, user: int | None, group: int | None) -> Json:
        """Returns the tkm-watch sidecar. It needs the workload's user, group and capabilities to open its files."""
        container = self._helper(spec, WATCH, Plan(step="watch"), placement, None)
        of_pod, context = spec.get("securityContext", {}), dict(workload.get("securityContext", {}))
        # With an fsGroup, the files' group is the fsGroup, which may not be the group of the workload's process.
        observed = {"runAsUser": user, "runAsGroup": None if "fsGroup" in of_pod else group}
        context = {key: value for key, value in observed.items() if value is not None and key not in of_pod} | context
        is_listening = {"exec": {"command": ["test", "-S", f"{SCRATCH}/{WATCH_SOCKET}"]}}
        return container | {
            "restartPolicy": "Always",
            "resources": DEFAULT_RESOURCES | {"requests": {"cpu": "10m", "memory": "64Mi"}},
            "securityContext": context | {"readOnlyRootFilesystem": True},
            "startupProbe": is_listening | {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 300},
        }

    def _template(self) -> Json:
        template = without_nulls(self.spec.template or {})
        spec = template.get("spec")
        if not (isinstance(spec, dict) and isinstance(spec.get("containers"), list) and spec["containers"]):
            raise BadTemplate("template.spec.containers must list the workload's container")
        if not all(isinstance(each, dict) and each.get("name") for each in spec["containers"]):
            raise BadTemplate("each of template.spec.containers needs a name")
        return dict(template)

    def _workload_pod(self, target: BuildTarget) -> tuple[Json, Json, Placement]:
        template = self._template()
        spec = template["spec"]
        workload, *others = spec["containers"]
        warmup = [self._warmup(spec, workload)] if self._is_server else []
        user_containers = [*spec.get("initContainers", ()), *others, workload, *warmup]
        _check_isolation(spec, user_containers)
        _apply_target(spec, workload, target)
        for other in others:
            other["restartPolicy"] = "Always"
        if warmup:
            _make_sidecar(workload)
        else:
            _make_init_container(workload)
        spec |= {"initContainers": user_containers, "restartPolicy": "Never"}
        if self.spec.runtime_class_name:
            spec["runtimeClassName"] = self.spec.runtime_class_name
        if self.spec.priority_class_name and not self.spec.queue_name:
            spec["priorityClassName"] = self.spec.priority_class_name
        for container in user_containers:
            self._add_build_settings(spec, container)
        caches = OtherCaches(self.helper.table, self.spec.trees, is_for_build=True)
        placement = Placement(spec, caches, lambda _: {"emptyDir": {}}, always=[row.name for row in caches.table])
        placement.serve(workload)
        if placement.warnings:
            raise BadTemplate(placement.warnings[0])
        metadata = self._metadata(template.get("metadata", {}))
        withhold_identity(self.spec.output.image, metadata, (PACK, WATCH, CHECK))  # They parse the workload's files.
        return {"metadata": metadata, "spec": spec}, workload, placement

    def _warmup(self, spec: Json, workload: Json) -> Json:
        """Without a warm-up, the run of a Deployment or a StatefulSet ends as soon as its server is ready."""
        if self.spec.warmup:
            return {"name": WARMUP, **without_nulls(self.spec.warmup)}
        if workload.keys().isdisjoint(("readinessProbe", "startupProbe")):
            raise BadTemplate(f"{workload['name']} has no readinessProbe to tell when it has compiled: add a warmup")
        settings = {"resources": DEFAULT_RESOURCES, "securityContext": security_context(spec, workload)}
        return {"name": WARMUP, "image": self.helper.image, "command": ["true"], **settings}

    def _metadata(self, given: Json) -> Json:
        """Leaves out the labels by which a Service or a ReplicaSet could select the pod, now or later."""
        kept = {key: value for key, value in given.get("labels", {}).items() if key.startswith(_LABELS_FOR_WEBHOOKS)}
        own = {key: value for key, value in self.spec.pod_labels.items() if not key.startswith("tkm.io/")}
        return {
            # Istio's proxy would block the init containers' traffic.
            "labels": {"sidecar.istio.io/inject": "false", **kept, **own},
            "annotations": {**_NOT_EVICTED_BY_AUTOSCALERS, **given.get("annotations", {})},
        }

    def _add_build_settings(self, spec: Json, container: Json) -> None:
        """Adds the proxy, the CA and the accelerator's volumes and variables to one of the user's containers."""
        self._set_proxy(container)
        volumes: dict[str, tuple[str, Json]] = {}
        if ca := self.spec.ca_config_map:
            volumes["tkm-ca"] = "/etc/tkm/ca", {"configMap": {"name": ca.name}}
        for accelerator in (
            self.accelerators[name] for name in sorted(resource_names(container) & set(self.accelerators))
        ):
            volumes |= {
                f"tkm-gpu-{each.name}": (each.mount_path, {"hostPath": {"path": each.host_path}})
                for each in accelerator.volumes
            }
            for variable in accelerator.env:
                set_default(container, variable.name, variable.value)
        for name, (path, source) in volumes.items():
            if not any(each.get("mountPath") == path for each in container.get("volumeMounts", ())):
                items(container, "volumeMounts").append({"name": name, "mountPath": path, "readOnly": True})
                if not any(each.get("name") == name for each in spec.get("volumes", ())):
                    items(spec, "volumes").append({"name": name, **source})

    def _helper(self, spec: Json, name: str, plan: Plan, placement: Placement | None, beside: Json | None) -> Json:
        return self.helper.container(spec, name, plan, caches=placement.placed if placement else (), beside=beside)

    def _registry_helper(
        self, spec: Json, name: str, plan: Plan, placement: Placement | None, beside: Json | None
    ) -> Json:
        """Returns a helper container that also has the build's push secret, CA and proxy."""
        container = self._helper(spec, name, plan, placement, beside)
        if secret := self.spec.output.push_secret:
            mount(spec, container, "logins/0", {"secret": {"secretName": secret.name}})
        if ca := self.spec.ca_config_map:
            mount(spec, container, "ca", {"configMap": {"name": ca.name}})
        if self.spec.proxy:
            container["env"] = [each for each in container["env"] if each["name"] not in self.helper.proxy]
            self._set_proxy(container)
        return container

    def _set_proxy(self, container: Json) -> None:
        for name, value in self.spec.proxy or ():
            for spelling in (name.upper(), name) if value else ():
                set_default(container, spelling, value)


def _check_isolation(spec: Json, containers: Sequence[Json]) -> None:
    """Rejects a template that could read the push secret, through shared processes or through a tkm- volume."""
    if spec.get("shareProcessNamespace") or spec.get("hostPID"):
        raise BadTemplate(
            "the template may set neither shareProcessNamespace nor hostPID, as the pod holds the push secret"
        )
    named = (
        *containers,
        *spec.get("volumes", ()),
        *(each for one in containers for each in one.get("volumeMounts", ())),
    )
    if reserved := next((each["name"] for each in named if str(each.get("name")).startswith("tkm-")), None):
        raise BadTemplate(f"the template names {reserved}, and names that start with tkm- are reserved")


def _apply_target(spec: Json, workload: Json, target: BuildTarget) -> None:
    if target.node_selector:
        spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **target.node_selector}
    if target.tolerations:
        items(spec, "tolerations").extend(without_nulls(target.tolerations))
    if target.env:
        overridden = {each.get("name") for each in target.env}
        workload["env"] = [
            *(each for each in workload.get("env", ()) if each.get("name") not in overridden),
            *without_nulls(target.env),
        ]
    for part, amounts in without_nulls(target.resources or {}).items():
        resources = workload.setdefault("resources", {})
        resources[part] = {**resources.get(part, {}), **amounts} if isinstance(amounts, dict) else amounts
    if not (image := target.image or workload.get("image")):
        raise BadTemplate(f"the workload has no image for the target {target.name}")
    workload["image"] = image


def _make_init_container(workload: Json) -> None:
    """Removes the fields that Kubernetes forbids in an init container."""
    for name in (*_PROBES, "lifecycle"):
        workload.pop(name, None)


def _make_sidecar(workload: Json) -> None:
    """Runs a server as a sidecar.

    The warm-up starts when the sidecar's startup probe passes, so the readiness probe becomes the startup probe.
    """
    probes = {name: workload.pop(name) for name in _PROBES if name in workload}
    workload["restartPolicy"] = "Always"
    workload.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    if probe := probes.get("readinessProbe") or probes.get("startupProbe"):
        # The Job's deadline bounds the wait, and a short period keeps the measured seconds true.
        timing = {"initialDelaySeconds": 0, "periodSeconds": 1, "successThreshold": 1, "failureThreshold": 1_000_000}
        workload["startupProbe"] = probe | timing


def _same_user(workload: Json) -> Json:
    """Returns the settings for a helper that must read the workload's files, and needs no GPU."""
    return {"securityContext": workload.get("securityContext"), "resources": DEFAULT_RESOURCES}
