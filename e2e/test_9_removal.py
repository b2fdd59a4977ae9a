from e2e.cluster import until


def test_killing_the_leader_hands_over(cluster, machines, tenant, cuda_cache):
    def leader():
        return cluster.get("lease", "tkm-operator", "-n", "tkm-system")["spec"]["holderIdentity"]

    before = until(leader)
    (pod,) = [pod for pod in cluster.tkm_pods("operator") if before.startswith(pod["metadata"]["name"])]
    container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    machines[pod["spec"]["nodeName"]].run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container)

    tenant.cache(cuda_cache)
    assert leader() not in (before, "")


def test_undeploy_waits_for_pods_and_is_then_clean(cluster, tenant, cuda_cache):
    tenant.cache(cuda_cache)
    tenant.pod("holder", cluster.cuda_node)
    assert tenant.compile("holder").all_hit
    refused = cluster.run("make", "undeploy", check=False)
    assert refused.returncode != 0
    assert f"{tenant.name}/holder" in refused.stderr

    tenant.delete_pods()
    cluster.run("make", "undeploy")

    kinds = "namespaces,crds,clusterroles,clusterrolebindings,csidrivers,"
    kinds += "validatingadmissionpolicies,mutatingwebhookconfigurations"
    assert cluster.get(kinds, "-l", "app.kubernetes.io/name=tkm")["items"] == []
    for node in cluster.machines.values():
        assert node.tkm_mounts() == node.in_store("trees") == node.in_store("volumes") == []
        assert not list(node.home.glob("var-lib/kubelet/plugins*/**/*tkm*.sock"))
        until(lambda node=node: not cluster.get("csinode", node.name)["spec"]["drivers"])
