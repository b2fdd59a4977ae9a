"""What must hold across an upgrade from the last release, whichever tool makes it."""

import contextlib

from e2e.cluster import until
from e2e.learner import Learner
from harness.workloads import run_triton, tkm, tkm_json


@contextlib.contextmanager
def warm_across_an_upgrade(tenant, tkm_namespace):
    """Starts a pod on a private cache and yields its name. Afterwards, that pod and a new one must both hit."""
    cluster = tenant.cluster

    def agent_may_get(secret):
        as_agent = f"--as=system:serviceaccount:{tkm_namespace}:tkm-agent", f"--namespace={tkm_namespace}"
        return cluster.run("kubectl", "auth", "can-i", "get", secret, *as_agent, check=False).returncode == 0

    tenant.push_cache("builder", image := f"{cluster.registry}/kernels:{tenant.name}")
    login = f"--docker-server={cluster.registry}", "--docker-username=a", "--docker-password=b"
    tenant.kubectl("create", "secret", "docker-registry", "login", *login)
    tenant.cache(image, imagePullSecrets=[{"name": "login"}])
    before = tenant.labelled("before", cluster.cuda_node)

    yield before

    tenant.kubectl("wait", "--for=condition=UpToDate", "tkc/kernels", "--timeout=120s")
    assert tenant.compile(before).all_hit
    assert tenant.compile(tenant.labelled("after", cluster.cuda_node)).all_hit
    assert tenant.get("pod", before)["status"]["containerStatuses"][0]["restartCount"] == 0
    (copy,) = cluster.kubectl("get", "secrets", "-n", tkm_namespace, "-l", "tkm.io/credential", "-o", "name").split()
    assert (agent_may_get(copy), agent_may_get("secret/tkm-operator-webhook-certificate")) == (True, False)


@contextlib.contextmanager
def learned_across_an_upgrade(cluster, workload_image, directory):
    """Has a cache learn two kernels. Afterwards, the new hub must hold them."""
    learner = Learner(cluster, "tkm-e2e-upgrade-learner", workload_image)

    def status():
        return cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"]

    learner.compile(learner.labelled("teacher", cluster.cuda_node))
    learner.wait_for_entries(2)
    earlier_hub = status()["hub"]

    yield

    until(lambda: status()["hub"] != earlier_hub)
    until(lambda: status().get("segments"))
    learner.wait_for_entries(2)
    flags = "-n", learner.name, "--kubeconfig", cluster.kubeconfig
    assert [each["id"] for each in tkm_json("inspect", "tkc/kernels", *flags)["workloads"]] == ["unknown"]
    tkm("pull", "tkc/kernels", directory, *flags)
    assert run_triton(directory).all_hit
    learner.delete_pods()
    cluster.kubectl("delete", "namespace", learner.name, "--wait=false")
