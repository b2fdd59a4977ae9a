"""Runs the health checks in examples/gitops: Argo CD's with Lua, and Flux's with the API server's CEL."""

import json
import subprocess

import yaml

from harness.project.manifests import ROOT
from tkm.kube import Conflict, Invalid
from tkm.testing import eventually, program

EXAMPLES = ROOT / "examples/gitops"
VERDICTS = {"failed": "Degraded", "current": "Healthy"}
"""Flux's expressions in the order in which it evaluates them, each with Argo CD's word for its result."""


def argo_health(obj):
    scripts = yaml.safe_load((EXAMPLES / "argocd-health.yaml").read_text())["data"]
    script = scripts[f"resource.customizations.health.tkm.io_{obj['kind']}"]
    # Argo CD withholds Lua's standard libraries by default.
    source = f"obj = {_lua(obj)}\nstring, table, math = nil\nprint((function()\n{script}\nend)().status)"
    return subprocess.check_output([program("lua"), "-"], input=source, text=True).strip()


def _lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{_lua(key)}] = {_lua(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(_lua, value)) + "}"
    return "nil" if value is None else json.dumps(value, ensure_ascii=False)


def install_flux_checks(plane):
    """Installs a policy for each kind. It denies a dry run of a status write, with the verdict as its message."""
    kustomization = yaml.safe_load((EXAMPLES / "flux-kustomization.yaml").read_text())
    for check in kustomization["spec"]["healthCheckExprs"]:
        name = check["kind"].lower()
        rule = {"apiGroups": ["tkm.io"], "apiVersions": ["*"], "operations": ["UPDATE"]}
        verdicts = [(f"![object.status].all(status, {check[field]})", word) for field, word in VERDICTS.items()]
        policy = {
            "matchConstraints": {"resourceRules": [rule | {"resources": [f"{name}s/status"]}]},
            "matchConditions": [{"name": "dry-run", "expression": "request.dryRun"}],
            "validations": [
                {"expression": each, "message": word} for each, word in (*verdicts, ("false", "Progressing"))
            ],
        }
        specs = {"Policy": policy, "PolicyBinding": {"policyName": f"flux-{name}", "validationActions": ["Deny"]}}
        for kind, spec in specs.items():
            header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"ValidatingAdmission{kind}"}
            obj = header | {"metadata": {"name": f"flux-{name}"}, "spec": spec}
            plane.kubectl("apply", "-f", "-", stdin=json.dumps(obj))


async def health(client, resource):
    """Returns the verdict on the stored object, after checking that both tools agree on it."""
    path = resource.resource_type.path(resource.metadata.name, resource.metadata.namespace)

    async def verdicts():
        obj = await client.request("GET", path)
        try:
            await client.request("PUT", f"{path}/status?dryRun=All", obj)
        except Invalid as denial:  # Until the policy has come into force, the write is allowed.
            return argo_health(obj), denial.message.rpartition(": ")[2]
        except Conflict:
            return None

    argo, flux = await eventually(verdicts)
    assert argo == flux
    return argo
