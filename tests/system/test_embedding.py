import sys

from harness.fakes.widgets import ConfigMap
from harness.project.manifests import ROOT
from tkm.api.core import Heartbeat, Namespace
from tkm.kube import ObjectMeta
from tkm.testing import eventually
from tkm.testing._process import Process


async def test_tkm_runs_inside_a_kopf_operator(rig):
    digest = rig.push()
    await rig.client.apply(Namespace(metadata=ObjectMeta(name="tkm-system")))
    command = [
        sys.executable,
        "-m",
        "kopf",
        "run",
        "--standalone",
        "--all-namespaces",
        ROOT / "examples/inside_kopf.py",
    ]
    host = Process(command, rig.home / "kopf.log", {"KUBECONFIG": str(rig.control_plane.kubeconfig)})
    rig.stack.callback(host.kill)

    await rig.status(await rig.apply(), lambda status: status.digest == digest)
    labels = {"example.tkm.io/greet": "yes"}
    await rig.client.create(ConfigMap(metadata=ObjectMeta(name="world", namespace=rig.namespace, labels=labels)))
    await eventually(lambda: "Hello, world" in host.log.read_text())

    assert host.stop() == 0
    assert (await rig.client.get(Heartbeat, "tkm-operator", namespace="tkm-system")).spec.holder_identity == ""
    assert "Traceback" not in host.log.read_text()
