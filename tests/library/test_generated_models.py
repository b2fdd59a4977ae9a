"""The models of the built-in kinds, and those that `tkm models` writes."""

import importlib
import json
import pkgutil
import subprocess
import sys
import types

import pytest
import yaml

from harness.project.manifests import ROOT
from harness.workloads import tkm
from tkm._common.yamls import documents_in
from tkm.kube import Condition, Invalid, Model, Resource, ResourceWithStatus, builtin, generate_crd
from tkm.kube._bodies import undeclared_fields
from tkm.kube.builtin import apps_v1, batch_v1, core_v1


def kinds_in(module):
    classes = (each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Resource))
    return {each.resource_type.kind: each for each in classes if hasattr(each, "resource_type")}


async def test_every_built_in_object_of_an_installation_is_read_whole(control_plane, client):
    modules = [
        importlib.import_module(f"{builtin.__name__}.{each.name}") for each in pkgutil.iter_modules(builtin.__path__)
    ]
    kinds = {name: kind for module in modules for name, kind in kinds_in(module).items()}
    manifests = (ROOT / "dist/install.yaml").read_text().replace("tkm-system", "default")
    objects = json.loads(control_plane.kubectl("apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=manifests))[
        "items"
    ]
    for name in ("FlowSchema", "Lease", "Service", "Namespace", "PriorityClass", "APIService", "ClusterRole"):
        listed = await client.request("GET", kinds[name].resource_type.collection_path(None))
        objects += [each | {"kind": name} for each in listed["items"]]

    assert len({each["kind"] for each in objects}) > 15
    for stored in objects:
        written = kinds[stored["kind"]].model_validate_json(json.dumps(stored)).to_json()
        assert set(undeclared_fields(stored, written)) <= {".metadata.managedFields"}
        assert written.get("spec") == stored.get("spec") or stored["kind"] in ("Deployment", "DaemonSet")


def test_built_in_models_are_immutable_share_equal_parts_and_load_only_when_named():
    def pod(name):
        spec = {"nodeName": name, "containers": [{"name": "a", "resources": {"limits": {"cpu": "1"}}}]}
        return core_v1.Pod.model_validate({"metadata": {"name": name}, "spec": spec})

    one, other = pod("one"), pod("other")
    assert one.spec.containers[0] is other.spec.containers[0]
    with pytest.raises(TypeError):
        one.spec.containers[0].resources.limits["cpu"] = "2"
    assert core_v1.Secret(metadata={}, data={"a": b"\xfb\xff"}).to_json()["data"] == {"a": "+/8="}
    assert core_v1.ServiceSpec(cluster_ip="None").to_json() == {"clusterIP": "None"}
    script = "import sys, tkm.runtime, tkm.kube.builtin; print(*sys.modules)"
    assert "_v1" not in subprocess.check_output([sys.executable, "-c", script], text=True)


def generated(monkeypatch, *files):
    module = types.ModuleType("generated")
    monkeypatch.setitem(sys.modules, "generated", module)
    exec(tkm("models", *files).stdout, vars(module))
    return module


@pytest.mark.slow
def test_models_from_kueues_and_tektons_crds_read_their_objects(samples, monkeypatch):
    module = generated(monkeypatch, *sorted((samples / "crds").glob("*.yaml")))
    examples = (ROOT / "examples/tekton_kueue/samples").glob("*.yaml")
    objects = [each for file in examples for each in yaml.safe_load_all(file.read_text())]
    known = [each for each in objects if hasattr(module, each["kind"])]

    assert {"PipelineRun", "ClusterQueue"} <= {each["kind"] for each in known}
    for each in known:
        assert getattr(module, each["kind"]).model_validate(each).to_json().get("spec") == each.get("spec")


def test_awkward_names_and_descriptions_give_working_models(tmp_path, monkeypatch):
    text = {"type": "string", "description": 'ends in a quote" """ \\'}
    names = ["from", "podIPs", "x-y", "$ref", "3d", "json", "str", "key", "a_b", "aB", "model_config"]
    spec = {"type": "object", "properties": dict.fromkeys(names, text), "required": ["from"]}
    schema = {"type": "object", "properties": {"spec": spec, "key": text}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    crd = {"group": "a.io", "scope": "Cluster", "names": {"kind": "Model", "plural": "models"}, "versions": [version]}
    (tmp_path / "crd.json").write_text(json.dumps({"kind": "CustomResourceDefinition", "spec": crd}))
    stored = {
        "apiVersion": "a.io/v1",
        "kind": "Model",
        "metadata": {},
        "spec": {each: each for each in names},
        "key": "k",
    }

    read = generated(monkeypatch, tmp_path / "crd.json").ModelObject.model_validate(stored)

    assert (read.to_json(), read.spec.from_, read.spec.pod_ips) == (stored, "from", "podIPs")
    (tmp_path / "crd.json").write_text('{"kind": "CustomResourceDefinition", "spec": {}}')
    assert "no field 'names'" in tkm("models", tmp_path / "crd.json", status=1).stderr
    assert "holds no CustomResourceDefinition" in tkm("models", ROOT / "kustomization.yaml", status=1).stderr


def test_plain_values_in_a_crd_are_read_as_kubectl_reads_them(control_plane):
    values = "=, =~, <<, 2020-01-01, 1:30, y, No, off, 1e3, 0x1F, 017, 1_000, .5, ~, 1.2.3"
    text = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nvalues: [{values}]"
    read = control_plane.kubectl("annotate", "--local", "-f", "-", "a=b", "-o", "json", stdin=text)
    assert next(documents_in(text))["values"] == json.loads(read)["values"]


def test_an_enum_with_a_bare_equals_sign_gives_a_model(tmp_path, monkeypatch):
    schema = {"type": "object", "properties": {"matchType": {"type": "string", "enum": ["!=", "EQUALS"]}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    crd = {"group": "a.io", "scope": "Cluster", "names": {"kind": "Rule", "plural": "rules"}, "versions": [version]}
    text = yaml.safe_dump({"kind": "CustomResourceDefinition", "spec": crd}).replace("EQUALS", "=")
    (tmp_path / "crd.yaml").write_text(text)
    assert generated(monkeypatch, tmp_path / "crd.yaml").Rule(metadata={}, match_type="=").match_type == "="


@pytest.mark.parametrize("kind", [batch_v1.Job, core_v1.Pod, core_v1.Node, apps_v1.Deployment])
def test_the_conditions_of_built_in_kinds_can_be_asked_for(kind):
    conditions = [{"type": "Done", "status": "True", "reason": "Why"}, {"type": "Failed", "status": "False"}]
    obj = kind.model_validate({"metadata": {}, "status": {"conditions": [*conditions, {"type": "Odd"}]}})
    assert [obj.holds(each) for each in ("Done", "Failed", "Odd", "Absent")] == [True, False, False, False]
    assert (type(obj.condition("Done")), obj.condition("Done").reason) == (Condition, "Why")


class RunnerSpec(Model):
    template: core_v1.PodTemplateSpec


class RunnerStatus(Model):
    conditions: tuple[Condition, ...] = ()


class Runner(ResourceWithStatus[RunnerStatus], api_version="test.tkm.io/v1"):
    spec: RunnerSpec


def schema_at(crd, *path):
    schema = crd["spec"]["versions"][-1]["schema"]["openAPIV3Schema"]
    for step in path:
        schema = schema.get("items", schema)["properties"][step]
    return schema


def keywords(schema, path=""):
    """Yields each keyword of a schema and of its parts, but no description."""
    for name, part in schema.get("properties", {}).items():
        yield from keywords(part, f"{path}.{name}")
    for key, value in schema.items():
        if key in ("items", "additionalProperties"):
            yield from keywords(value, f"{path}[]")
        elif key not in ("properties", "description"):
            yield path, key, json.dumps(sorted(value) if key == "required" else value, sort_keys=True)


def test_an_embedded_pod_template_has_the_schema_that_controller_gen_wrote_for_kueue(samples):
    kueues = next(documents_in((samples / "crds/kueue.x-k8s.io_workloads.yaml").read_bytes()))
    theirs = set(keywords(schema_at(kueues, "spec", "podSets", "template")))
    ours = set(keywords(schema_at(generate_crd(Runner), "spec", "template")))
    of_a_newer_kubernetes = "workloadRef", "userAnnotations"
    assert [each for each in theirs - ours if not any(name in each[0] for name in of_a_newer_kubernetes)] == []
    more = {f"{path.rpartition('.')[2]} {key}" for path, key, _ in ours - theirs}
    assert more == {"generateName type", "operator enum", "cachingMode default", "kind default"}


async def test_the_server_checks_an_embedded_pod_template_and_adds_no_zero_values(control_plane, client, namespace):
    def runner(container):
        spec = {"template": {"spec": {"containers": [container]}}}
        return Runner.model_validate({"metadata": {"name": "a", "namespace": namespace}, "spec": spec})

    control_plane.install_crds(crd := generate_crd(Runner))
    assert schema_at(crd, "status", "conditions")["x-kubernetes-list-map-keys"] == ["type"]
    with pytest.raises(Invalid, match="containerPort: Required value"):
        await client.create(runner({"name": "a", "ports": [{"name": "http"}]}))
    stored = await client.create(runner({"name": "a", "ports": [{"containerPort": 80}]}))
    assert stored.spec == runner({"name": "a", "ports": [{"containerPort": 80, "protocol": "TCP"}]}).spec
