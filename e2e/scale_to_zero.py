"""The scenario that every way of installing TKM must pass: a pool is scaled to zero, and TKM is upgraded."""

import contextlib
import json

from e2e.cluster import until
from e2e.learner import Learner, equal_gpus
from harness.workloads import SIX

MATMULS = ["python3", "/files/matmuls.py", "cuda:90", SIX]
HUB = "-l", "app.kubernetes.io/component=hub"


@contextlib.contextmanager
def default_storage_class(cluster, node, namespace):
    """Its one volume is a directory on `node`."""
    (directory := node.home / f"volume-{len(list(node.home.glob('volume-*')))}").mkdir()
    on_node = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}]}]
    spec = {"storageClassName": "local", "capacity": {"storage": "50Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= {"local": {"path": str(directory)}, "nodeAffinity": {"required": {"nodeSelectorTerms": on_node}}}
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "local"}, "spec": spec},
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        },
    )
    try:
        yield
    finally:
        cluster.kubectl("delete", "storageclass/local")
        cluster.kubectl("delete", "-n", namespace, "pvc/tkm-hub", "pv/local", "--ignore-not-found", "--timeout=90s")


@contextlib.contextmanager
def warm_after_scaling_to_zero(cluster, workload_image, upgrade, namespace="tkm-system"):
    """Checks that a new node's first pod is warm, and yields that pod's tenant."""
    gpu_node, other = cluster.machines[cluster.cuda_node], cluster.machines[cluster.hip_node]
    learner = Learner(cluster, f"tkm-e2e-zero-{len(list(other.home.glob('volume-*')))}", workload_image)

    def durable():
        return next((each for each in learner.status().get("conditions", ()) if each["type"] == "Durable"), {})

    def hub_pods():
        return {pod["metadata"]["uid"] for pod in cluster.get("pods", "-n", namespace, *HUB)["items"]}

    def is_served_by_the_new_hub():
        learned = cluster.get("tkcd", f"ns.{learner.name}.kernels")["spec"]["learned"]
        addresses = {pod["status"].get("podIP") for pod in cluster.get("pods", "-n", namespace, *HUB)["items"]}
        is_new = learned["hub"]["address"].rpartition(":")[0] in addresses
        return is_new and not any("lostAt" in each for each in learned["segments"])

    with equal_gpus(cluster):
        learner.labelled_pod("first", gpu_node.name, MATMULS)
        learner.wait_for_entries(6)
        assert "no default storage class" in durable()["message"]
        with default_storage_class(cluster, other, namespace):
            until(lambda: durable()["status"] == "True" and learner.status()["learned"]["entries"] == 6)
            before = hub_pods()

            gpu_node.destroy()
            cluster.kubectl("delete", "node", gpu_node.name)
            cluster.kubectl("delete", "pods", "-A", f"--field-selector=spec.nodeName={gpu_node.name}", "--force")
            upgrade()
            assert hub_pods().isdisjoint(before)
            gpu_node.join()
            cluster.kubectl("wait", "--for=create", f"tkcns/{gpu_node.name}", "--timeout=120s")
            cluster.rolled_out(namespace)
            # If the leading operator was on the node that is gone, its Lease must expire before the upgrade can end.
            until(is_served_by_the_new_hub)

            learner.labelled_pod("next", gpu_node.name, MATMULS)
            assert json.loads(learner.output_of("next"))["hits"] == 6, learner.explain("next")
            yield learner
    cluster.kubectl("delete", "namespace", learner.name)
