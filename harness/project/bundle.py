"""Turns rendered manifests into an OLM bundle.

OLM installs only some kinds. The others are kept in a ConfigMap, and an init container of the operator applies them.
"""

import copy
import json
import re

import yaml

from harness.project.manifests import MANIFESTS, by_name, kustomize
from tkm.kube.internal import plural_of

PACKAGE = "triton-kernel-manager"
OPERATOR = "tkm-operator-controller-manager"
OTHER_OBJECTS = "tkm-other-objects"
INSTALLED_BY_OLM = """ClusterRole ConfigMap CustomResourceDefinition NetworkPolicy PodDisruptionBudget
PrometheusRule Role RoleBinding Service ServiceMonitor""".split()
IN_THE_CSV = ("ClusterRoleBinding", "Deployment", "Namespace", "ServiceAccount")
LABELS = {
    "operators.operatorframework.io.bundle.mediatype.v1": "registry+v1",
    "operators.operatorframework.io.bundle.manifests.v1": "manifests/",
    "operators.operatorframework.io.bundle.metadata.v1": "metadata/",
    "operators.operatorframework.io.bundle.package.v1": PACKAGE,
    "operators.operatorframework.io.bundle.channels.v1": "stable",
    "operators.operatorframework.io.bundle.channel.default.v1": "stable",
}


def bundle_files(rendered, version):
    """Returns the content of each of the bundle's files, by its path."""
    objects = by_name(re.sub(r"tkm-config-\w{10}\b", "tkm-default-config", rendered))
    for obj in objects.values():
        obj["metadata"].get("labels", {}).pop("app.kubernetes.io/managed-by", None)
        if obj["kind"] in ("Deployment", "DaemonSet"):
            _let_users_configure(obj["spec"]["template"]["spec"])
    others = [obj for (kind, _), obj in objects.items() if kind not in (*INSTALLED_BY_OLM, *IN_THE_CSV)]
    # The operator must not start before the admission policies exist, so that they are applied first.
    others.sort(key=lambda obj: not obj["kind"].startswith("ValidatingAdmissionPolicy"))
    data = {"objects.json": json.dumps(others, indent=1)}
    held = [
        _cluster_service_version(objects, others, version),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": OTHER_OBJECTS}, "data": data},
        *(_without_namespace(obj) for (kind, _), obj in objects.items() if kind in INSTALLED_BY_OLM),
    ]
    files = {f"manifests/{obj['metadata']['name']}.{obj['kind'].lower()}.yaml": yaml.safe_dump(obj) for obj in held}
    labels = "".join(f"LABEL {name}={value}\n" for name, value in LABELS.items())
    return files | {
        "metadata/annotations.yaml": yaml.safe_dump({"annotations": LABELS}),
        "Dockerfile": f"FROM scratch\n{labels}COPY manifests /manifests\nCOPY metadata /metadata\n",
    }


def _let_users_configure(pod):
    """OLM overwrites the bundle's ConfigMap at each upgrade, so a ConfigMap of the user's own takes precedence."""
    (volume,) = (each for each in pod["volumes"] if each["name"] == "config")
    sources = [volume.pop("configMap"), {"name": "tkm-config", "optional": True}]
    volume["projected"] = {"sources": [{"configMap": source} for source in sources]}


def _without_namespace(obj):
    """OLM chooses the namespace. A RoleBinding's subject without one is in the binding's namespace."""
    obj = copy.deepcopy(obj)
    for part in (obj["metadata"], *obj.get("subjects", ())):
        part.pop("namespace", None)
    return obj


def _of_kind(objects, kind):
    return [obj for (each, _), obj in objects.items() if each == kind]


def _cluster_service_version(objects, others, version):
    deployments = {obj["metadata"]["name"]: obj for obj in _of_kind(objects, "Deployment")}
    operator = deployments[OPERATOR]["spec"]["template"]["spec"]
    _add_installer(operator)
    image = operator["containers"][0]["image"]
    (namespace,) = _of_kind(objects, "Namespace")
    samples = [obj for obj in by_name(kustomize(MANIFESTS / "samples")).values() if "tkm.io" in obj["apiVersion"]]
    crds = _of_kind(objects, "CustomResourceDefinition")
    for_users = {sample["kind"] for sample in samples}
    internal = [crd["metadata"]["name"] for crd in crds if crd["spec"]["names"]["kind"] not in for_users]
    annotations = {
        "alm-examples": json.dumps(samples, indent=1),
        "capabilities": "Seamless Upgrades",
        "categories": "AI/Machine Learning",
        "containerImage": image,
        "olm.skipRange": f"<{version}",
        "operatorframework.io/suggested-namespace": namespace["metadata"]["name"],
        "operatorframework.io/suggested-namespace-template": json.dumps(namespace),
        "operators.operatorframework.io/internal-objects": json.dumps(internal),
    }
    modes = {"OwnNamespace": True, "SingleNamespace": False, "MultiNamespace": False, "AllNamespaces": True}
    install = {
        "clusterPermissions": _permissions(objects, others),
        "deployments": [
            {"name": name, "label": obj["metadata"]["labels"], "spec": obj["spec"]} for name, obj in deployments.items()
        ],
    }
    return {
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": f"{PACKAGE}.v{version}", "annotations": annotations},
        "spec": {
            "displayName": "Triton Kernel Manager",
            "description": "Gives pods that run Triton, torch.compile, vLLM or SGLang a warm cache of GPU kernels.",
            "provider": {"name": "The Triton Kernel Manager project"},
            "keywords": ["gpu", "triton", "pytorch", "vllm", "cache"],
            "version": version,
            "minKubeVersion": "1.32.0",
            "installModes": [{"type": mode, "supported": supported} for mode, supported in modes.items()],
            "customresourcedefinitions": {"owned": [_description_of(crd) for crd in crds]},
            "relatedImages": [{"name": "tkm", "image": image}],
            "install": {"strategy": "deployment", "spec": install},
        },
    }


def _add_installer(pod):
    manager = pod["containers"][0]
    installer = {key: manager[key] for key in ("image", "resources", "securityContext", "terminationMessagePolicy")}
    installer |= {
        "name": "install",
        "command": ["python", "-m", "tkm._install", "apply", "/etc/tkm/install/objects.json"],
        "volumeMounts": [{"name": "install", "mountPath": "/etc/tkm/install", "readOnly": True}],
    }
    pod["initContainers"] = [copy.deepcopy(installer)]
    pod["volumes"].append({"name": "install", "configMap": {"name": OTHER_OBJECTS}})


def _permissions(objects, others):
    rules = {account["metadata"]["name"]: [] for account in _of_kind(objects, "ServiceAccount")}
    for binding in _of_kind(objects, "ClusterRoleBinding"):
        for subject in binding["subjects"]:
            rules[subject["name"]] += copy.deepcopy(objects["ClusterRole", binding["roleRef"]["name"]]["rules"])
    # A server-side apply names its object even when it creates it, so these rights cover nothing else.
    rules[OPERATOR] += [
        {
            "apiGroups": [obj["apiVersion"].rpartition("/")[0]],
            "resources": [plural_of(obj["kind"])],
            "resourceNames": [obj["metadata"]["name"]],
            "verbs": ["create", "patch"],
        }
        for obj in others
    ]
    return [{"serviceAccountName": account, "rules": own} for account, own in rules.items()]


def _description_of(crd):
    (version,), kind = crd["spec"]["versions"], crd["spec"]["names"]["kind"]
    about = version["schema"]["openAPIV3Schema"]["description"]
    name = crd["metadata"]["name"]
    return {"name": name, "version": version["name"], "kind": kind, "displayName": kind, "description": about}


def install_as_olm(plane, objects, namespace):
    """Creates or upgrades what OLM would for these objects of a bundle."""

    def apply(*more):
        plane.kubectl("apply", "--server-side", "-n", namespace, "-f", "-", stdin=yaml.safe_dump_all(more))

    (csv,) = (obj for obj in objects if obj["kind"] == "ClusterServiceVersion")
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    apply(*(obj for obj in objects if obj is not csv))
    for each in csv["spec"]["install"]["spec"]["clusterPermissions"]:
        name = each["serviceAccountName"]
        apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
        header = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}
        apply(header | {"rules": each["rules"]})
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
        apply(header | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects})
    for each in csv["spec"]["install"]["spec"]["deployments"]:
        apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": each["name"]}, "spec": each["spec"]})
