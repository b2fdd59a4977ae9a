"""The fields of each custom resource, from the CRDs."""

from harness.project.reference.source import fields
from tkm.api import crds

_SAID_ONCE = (".status.conditions[].", ".apiVersion", ".kind", ".metadata")


def kinds():
    seen = set()
    for spec in (crd["spec"] for crd in crds()):
        schema, names = spec["versions"][0]["schema"]["openAPIV3Schema"], spec["names"]
        yield f"## {names['kind']}\n\n{schema['description']} {spec['scope']}; short name `{names['shortNames'][0]}`.\n"
        if names["kind"] == "TritonKernelCacheDelivery":
            yield "Its fields are between the operator and the agents: see `kubectl explain tkcd`.\n"
            continue
        if is_cluster := names["kind"] == "TritonKernelCacheCluster":
            yield "It has the fields of a TritonKernelCache, and:\n"
        yield "| Field | Type | Meaning |\n|---|---|---|"
        for path, field, required in sorted(fields(schema), key=lambda each: not each[0].startswith(".spec")):
            if path.count(".") > 1 and not path.startswith(_SAID_ONCE) and not (is_cluster and path in seen):
                seen.add(path)
                notes = " Required." * required + (
                    f" Default: `{field['default']}`." if _has_default(path, field) else ""
                )
                yield f"| `{path[1:]}` | {field.get('type', 'any')} | {field.get('description', '')}{notes} |"
        yield ""


def _has_default(path, field):
    return path.startswith(".spec") and field.get("default") and field["type"] != "object"
