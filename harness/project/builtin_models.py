"""Generates tkm/kube/builtin from the OpenAPI documents of the real API server. It takes no descriptions."""

import json
import re

from harness.project.manifests import ROOT
from tkm.kube import ResourceType
from tkm.kube._codegen import ModelWriter
from tkm.testing import ControlPlane

META = "io.k8s.apimachinery.pkg.apis.meta.v1."
OURS = {
    **{META + name: name for name in ("Condition", "LabelSelector", "MicroTime", "ObjectMeta", "Time")},
    META + "LabelSelectorRequirement": "LabelRequirement",
    "io.k8s.apimachinery.pkg.api.resource.Quantity": "str | int",
    "io.k8s.apimachinery.pkg.util.intstr.IntOrString": "int | str",
}
LIST_AND_MAP_TYPES = "x-kubernetes-list-type", "x-kubernetes-list-map-keys", "x-kubernetes-map-type"
SPECIAL_TYPES = "Quantity", "LabelSelector"
COLLECTION = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(/namespaces/\{namespace})?/([a-z]+)")


def module_of(definition):
    group, version, _ = definition.split(".")[-3:]
    return f"{group}_{version}"


class Modules:
    """The writers of all modules, which add each definition when it is first needed."""

    def __init__(self, definitions, resources):
        self.definitions, self.resources = definitions, resources
        self.writers, self._started, self.written = {}, set(), set()

    def add(self, definition):
        """Returns False if the definition contains itself, and so cannot be used yet."""
        if definition not in self._started:
            self._started.add(definition)
            writer = self.writers.setdefault(module := module_of(definition), BuiltinWriter(self, module))
            name, schema = definition.rpartition(".")[2], self.definitions[definition]
            if definition in self.resources:
                writer.add_resource(name, schema, *self.resources[definition])
            else:
                writer.add_class(name, schema, writer.base)
            self.written.add(definition)
        return definition in self.written


class BuiltinWriter(ModelWriter):
    base = "Builtin"

    def __init__(self, modules, module):
        super().__init__()
        self._modules, self._module = modules, module

    def resource_bases(self, base):
        return [base, self.base]

    def resolved(self, schema):
        return self._modules.definitions[definition] if (definition := _referenced(schema)) else schema

    def type_of(self, schema, name):
        if (definition := _referenced(schema)) is None:
            # A newer server may send a value that is not in today's enum.
            return super().type_of({key: each for key, each in schema.items() if key != "enum"}, name)
        if definition in OURS:
            return OURS[definition]
        if "properties" not in self.resolved(schema):
            return "Any"
        if not self._modules.add(definition):
            return "Mapping[str, Any]"
        module, name = module_of(definition), definition.rpartition(".")[2]
        return name if module == self._module else f"{module}.{name}"

    def with_default(self, annotation, schema, is_required):
        """No field is required, since an apply may set any few. What is no pointer in Go is not optional here."""
        if (
            schema.get("default") == {}
            and re.fullmatch(r"(\w+\.)?[A-Z]\w+", annotation)
            and annotation not in ("Any", "Time", "MicroTime")
        ):
            return annotation, f"empty({annotation})"
        return super().with_default(annotation, schema, is_required=False)

    def docstring(self, schema):
        return []


def _referenced(schema):
    reference = schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref")
    return reference and reference.rpartition("/")[2]


def _resources(document):
    """Yields the definition, the type and whether there is a status, for each kind that can be created."""
    for path, operations in document["paths"].items():
        if (parts := COLLECTION.fullmatch(path)) and "post" in operations:
            kind = operations["post"]["x-kubernetes-group-version-kind"]
            (content, *_) = operations["post"]["requestBody"]["content"].values()
            api_version = f"{kind['group']}/{kind['version']}".lstrip("/")
            served = ResourceType(api_version, kind["kind"], parts[2], bool(parts[1]))
            yield _referenced(content["schema"]), (served, f"{path}/{{name}}/status" in document["paths"])


def constraints_of(schema):
    """Returns what controller-gen would put into a CRD, and a model does not say."""
    fields, required = {}, schema.get("required", [])
    for name, field in schema.get("properties", {}).items():
        value = field.get("items") or field.get("additionalProperties") or field
        own = {key: each for key, each in field.items() if key in LIST_AND_MAP_TYPES}
        own |= {"format": value["format"]} if value.get("format") in ("int32", "int64") else {}
        own |= {"type": kind} if (kind := (_referenced(value) or "").rpartition(".")[2]) in SPECIAL_TYPES else {}
        # The server also lists Go's zero value as the default of a struct, and of a required field.
        own |= {"default": field["default"]} if field.get("default", {}) != {} and name not in required else {}
        fields |= {name: own} if own else {}
    is_local_reference = fields.get("name") == {"default": ""}  # A type that inlines one is atomic too.
    map_type = "atomic" if is_local_reference else schema.get("x-kubernetes-map-type")
    own = {"required": required, "fields": fields, "x-kubernetes-map-type": map_type}
    return {key: each for key, each in own.items() if each}


def builtin_models(header):
    """Yields the path and the source of each module."""
    definitions, resources = {}, {}
    with ControlPlane() as plane:
        for path in json.loads(plane.kubectl("get", "--raw", "/openapi/v3"))["paths"]:
            if re.fullmatch(r"(api|apis/[^/]+)/v\d+", path):
                document = json.loads(plane.kubectl("get", "--raw", f"/openapi/v3/{path}"))
                definitions |= document["components"]["schemas"]
                resources |= dict(_resources(document))
    modules = Modules(definitions, resources)
    for definition in sorted(resources):
        modules.add(definition)
    ours = ["Condition", "LabelRequirement", "LabelSelector", "ObjectMeta", "Resource", "ResourceWithStatus", "Time"]
    imports = {
        "tkm.kube": ours,
        "tkm.kube.builtin": sorted(modules.writers),
        "tkm.kube.builtin._base": ["Builtin", "MicroTime", "empty"],
    }
    for module, writer in sorted(modules.writers.items()):
        yield ROOT / f"tkm/kube/builtin/{module}.py", writer.source(header.strip(), imports)
    named = {
        f"{module_of(each)}.{each.rpartition('.')[2]}": constraints_of(definitions[each]) for each in modules.written
    }
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in sorted(named.items()) if each)
    yield ROOT / "tkm/kube/builtin/constraints.json", "{\n" + ",\n".join(lines) + "\n}\n"
