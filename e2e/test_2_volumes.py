from e2e.cluster import until
from harness.fakes.nvidia_driver import install_driver
from harness.workloads import NEW_SHAPE


def test_pods_of_any_uid_hit_at_their_own_paths_and_keep_their_writes_to_themselves(cluster, tenant, cuda_cache):
    tenant.cache(cuda_cache)
    tenant.pod("one", cluster.cuda_node, "/cache", uid=1000680000)
    tenant.pod("other", cluster.cuda_node, "/home/someone/.triton/cache", uid=77)

    assert tenant.compile("one").all_hit
    assert tenant.compile("other").all_hit
    assert tenant.compile("one", shapes=NEW_SHAPE).hits == 0
    assert tenant.compile("one", shapes=NEW_SHAPE).all_hit
    assert tenant.compile("other", shapes=NEW_SHAPE).hits == 0
    assert "tkm /cache overlay " in tenant.kubectl("exec", "one", "--", "cat", "/proc/mounts")
    assert int(tenant.kubectl("exec", "one", "--", "df", "--output=size", "-B1", "/cache").split()[1]) <= 10 << 30


def test_on_a_node_that_does_not_fit_a_pod_starts_cold_unless_the_cache_is_required(cluster, tenant, cuda_cache):
    tenant.cache(cuda_cache)
    tenant.pod("cold", cluster.hip_node)
    tenant.pod("insistent", cluster.hip_node, required="true")

    assert tenant.compile("cold", "hip:gfx942")[:2] == (0, 2)
    assert "cuda:90 is for another architecture than hip:gfx942" in until(lambda: tenant.events("cold", "ColdStart"))[0]
    until(lambda: "the cache is required" in tenant.explain("insistent"))
    assert tenant.get("pod", "insistent")["status"]["phase"] == "Pending"


def test_the_first_pod_of_a_new_node_hits_though_the_gpu_driver_comes_after_the_agent(
    cluster, machines, tenant, cuda_cache
):
    node = machines[cluster.cuda_node]
    node.destroy()
    cluster.kubectl("delete", "node", node.name)
    cluster.kubectl("delete", "pods", "--all-namespaces", f"--field-selector=spec.nodeName={node.name}", "--force")
    tenant.apply("tkm.io/v1alpha1", "TritonKernelCache", "kernels", spec={"cacheImage": cuda_cache})
    tenant.kubectl("wait", "--for=condition=Resolved", "tkc/kernels", "--timeout=120s")
    tenant.pod("early", node.name, waitTimeout="90s")
    until(lambda: tenant.events("early", "FailedScheduling"))
    install_driver(node.home / "driver/usr/lib/x86_64-linux-gnu")

    taints = "tkm.io/agent-not-ready", "startup-taint.cluster-autoscaler.kubernetes.io/tkm-agent-not-ready"
    node.join(",".join(f"{key}=:NoSchedule" for key in taints), label="karpenter.k8s.aws/instance-gpu-name=h100")
    uid = tenant.get("pod", "early")["metadata"]["uid"]
    until((node.home / f"var-lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/kernels/vol_data.json").exists)
    assert not cluster.get("tkcns", node.name)["status"].get("gpus")
    # The GPU Operator's driver container mounts its own root there.
    node.run("mount", "--mkdir", "--bind", node.home / "driver", "/run/nvidia/driver")

    assert tenant.compile("early").all_hit
    assert tenant.events("early", "FailedMount") == tenant.events("early", "ColdStart") == []
    assert "NVIDIA H100" in str(until(lambda: cluster.get("tkcns", node.name)["status"].get("gpus")))
    cluster.kubectl("label", "node", node.name, "nvidia.com/gpu.present=true")
    cluster.rolled_out()


def test_volumes_outlive_the_kubelet_and_an_upgrade_and_leave_nothing_behind(cluster, machines, tenant, cuda_cache):
    node = machines[cluster.cuda_node]
    tenant.cache(cuda_cache)
    tenant.pod("survivor", node.name)
    assert tenant.compile("survivor", shapes=NEW_SHAPE).hits == 0
    mounts, agents = len(node.tkm_mounts()), {pod["metadata"]["uid"] for pod in cluster.tkm_pods("agent")}

    node.restart_kubelet()
    schema = "/spec/versions/0/schema/openAPIV3Schema/properties/later"
    new_field = f'[{{"op": "add", "path": "{schema}", "value": {{"type": "string"}}}}]'
    cluster.deploy("after", patches=[{"target": {"kind": "CustomResourceDefinition"}, "patch": new_field}])

    assert not agents & {pod["metadata"]["uid"] for pod in cluster.tkm_pods("agent")}
    assert "later" in cluster.kubectl("explain", "tkc")
    assert tenant.compile("survivor", shapes=f"0,1,{NEW_SHAPE}").all_hit
    assert len(node.tkm_mounts()) <= mounts, "a restart of the agent multiplied the mounts"
    tenant.pod("newcomer", node.name)
    assert tenant.compile("newcomer").all_hit
    assert len(node.tkm_mounts()) >= 2

    tenant.delete_pods()
    until(lambda: not node.tkm_mounts() and not node.in_store("volumes"))
    assert not list(node.home.glob("var-lib/kubelet/pods/*/volumes/kubernetes.io~csi/*"))
