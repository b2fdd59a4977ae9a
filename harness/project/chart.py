"""Runs Helm, and derives the chart's generated files: its objects from the manifests, and its schema from models."""

import json
import os
import re
import subprocess
import tempfile
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from harness.project.manifests import ROOT, by_name, render
from tkm._config import Config
from tkm._config.section import Section
from tkm.testing import program

CHART = ROOT / "charts/tkm"
WITH_OBJECTS = ("cert-manager", "gke", "hub-volume", "monitoring", "network-policy", "openshift")
"""The components that add objects. What components change in other objects, the chart's templates repeat."""

HELMS = ("helm", "helm3")
"""The programs of Helm 4 and Helm 3."""

Json = dict[str, Any]


class Switch(Section):
    enabled: bool


class Image(Section):
    repository: Annotated[str, Field(pattern=r"^([^@\s]+/)?[^@\s/:]+$")]
    tag: str | int
    digest: Annotated[str, Field(pattern="^(sha256:[0-9a-f]{64})?$")]


class Named(Section):
    name: str


class Proxy(Section):
    https_proxy: str
    no_proxy: str


class Pods(Section):
    resources: Json = {}
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []
    affinity: Json = {}
    priority_class_name: str = ""
    pod_labels: dict[str, str] = {}
    pod_annotations: dict[str, str] = {}
    service_account_annotations: dict[str, str] = {}
    env: list[Json] = []
    volumes: list[Json] = []
    volume_mounts: list[Json] = []


class Operator(Pods):
    replicas: Annotated[int, Field(ge=0)]


class Agent(Pods, Switch):
    kubelet_dir: Annotated[str, Field(pattern="^/")]
    runtime_class_name: str
    simulate_gpus: bool


class Persistence(Switch):
    size: str
    storage_class_name: str


class Hub(Pods):
    persistence: Persistence


class Monitoring(Switch):
    labels: dict[str, str] = {}


class Namespace(Section):
    manage: bool


class Values(Section):
    image: Image
    image_pull_secrets: list[Named] = []
    config: Config = Config()
    ca_bundle: str
    proxy: Proxy
    platform: Literal["", "openshift", "tanzu", "gke"]
    operator: Operator
    agent: Agent
    hub: Hub
    monitoring: Monitoring
    network_policy: Switch
    cert_manager: Switch
    crds: Switch
    namespace: Namespace
    # It has no effect, but values files that were written for 0.1.0 may set it.
    accept_dropped_settings: bool = False
    # A parent chart passes these two.
    global_: Annotated[Json, Field(alias="global")] = {}
    enabled: bool = True


def helm(*arguments, plane=None, fails=False, version="helm"):
    """Runs Helm, on a control plane if one is given. Returns its output, or its error if it is meant to fail."""
    cluster = [f"--kubeconfig={plane.kubeconfig}"] if plane else []
    with tempfile.TemporaryDirectory() as home:
        variables = os.environ | {"HOME": home, "KUBECONFIG": os.devnull}
        command = [program(version), *arguments, *cluster]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert bool(done.returncode) is fails, done.stderr
    return done.stderr if fails else done.stdout


def chart_files(header):
    """Yields the path and the content of each generated file."""
    default = by_name(render())
    parts = {
        "crds": [obj for (kind, _), obj in default.items() if kind == "CustomResourceDefinition"],
        "default": [obj for (kind, _), obj in default.items() if kind not in ("CustomResourceDefinition", "ConfigMap")],
    }
    for component in WITH_OBJECTS:
        parts[component] = [obj for key, obj in by_name(render(component)).items() if key not in default]
    for name, objects in parts.items():
        text = yaml.dump(objects, Dumper=yaml.CSafeDumper, width=120)
        yield CHART / f"base/{name}.yaml", header + re.sub(r"tkm-config-\w{10}\b", "tkm-config", text)
    yield CHART / "values.schema.json", json.dumps(_values_schema(), indent=2) + "\n"


def _values_schema():
    """YAML reads a section as null once its last key is removed. The programs accept that, and so must Helm."""
    schema = Values.model_json_schema()
    del schema["properties"]["config"]["default"]
    for name in ("Config", *Config.model_json_schema()["$defs"]):
        section = schema["$defs"][name]
        optional = [
            each for key, each in section.get("properties", {}).items() if key not in section.get("required", ())
        ]
        for each in (section, *optional):
            _allow_null(each)
    return schema


def _allow_null(schema):
    if "type" in schema:
        schema["type"] = [schema["type"], "null"]
    if "enum" in schema:
        schema["enum"].append(None)
    if "anyOf" in schema and {"type": "null"} not in schema["anyOf"]:
        schema["anyOf"].append({"type": "null"})
