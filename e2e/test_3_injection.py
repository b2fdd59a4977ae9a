from e2e.cluster import OPERATOR, until
from harness.workloads import NEW_SHAPE, tkm, tkm_json


def test_a_labelled_deployment_hits_in_both_modes_and_a_miss_is_explained(cluster, tenant, cuda_cache):
    tenant.cache(cuda_cache)
    programs = tkm_json("status", "--kubeconfig", cluster.kubeconfig)["programs"]
    assert [(each["ready"], each["wanted"]) for each in programs] == [(1, 1), (2, 2), (2, 2)]
    by_agent = tenant.labelled("by-agent", cluster.cuda_node)
    by_init = tenant.labelled("by-init", cluster.cuda_node, delivery="init")

    for pod in (by_agent, by_init):
        assert tenant.compile(pod).all_hit
        assert tenant.compile(pod, shapes=NEW_SHAPE).hits == 0

    assert "matmul x1 (NewShape" in until(lambda: tenant.events(by_agent, "CacheMiss"))[0]
    assert "NewShape" in tenant.explain(by_agent)
    assert "Its init container gave it triton of sha256:" in tenant.explain(by_init)
    tenant.kubectl("wait", "--for=jsonpath={.status.misses.compiled}=1", "tkc/kernels", "--timeout=60s")
    assert tenant.events(by_agent, "ColdStart") == []


def test_the_pod_of_a_labelled_job_hits(cluster, tenant, cuda_cache):
    tenant.cache(cuda_cache)
    assert tenant.compile(tenant.labelled_job("job", cluster.cuda_node)).all_hit


def test_a_deployment_rolled_forward_and_back_is_warm_throughout(cluster, tenant):
    shapes = {"v1": "0", "v2": "1"}
    for version, shape in shapes.items():
        image = cluster.push_image("workload", f"workload:{version}")
        cache = f"{cluster.registry}/rolled:{version}"
        tenant.push_cache(f"builder-{version}", cache, shape, ["--for", image])
        tenant.cache(cache)
        assert tenant.compile(tenant.labelled("app", cluster.cuda_node, image), shapes=shape).all_hit

    tenant.kubectl("rollout", "undo", "deployment/app")

    pod = tenant.pod_of("app")
    assert tenant.compile(pod, shapes=shapes["v1"]).all_hit
    until(lambda: "would get the same revision again" in tenant.explain(pod))
    until(lambda: tenant.get("tkc", "kernels")["status"]["pods"] == {"total": 1, "using": 1, "outdated": 0, "cold": 0})


def test_with_no_operator_labelled_pods_start_cold_and_others_warm(cluster, tenant, cuda_cache):
    tenant.cache(cuda_cache)
    cluster.kubectl("scale", "-n", "tkm-system", OPERATOR, "--replicas=0")
    try:
        until(
            lambda: not cluster.get("pods", "-n", "tkm-system", "-l", "app.kubernetes.io/component=operator")["items"]
        )
        until(lambda: "manager has 0 of 0 pods ready" in tkm("status", "--kubeconfig", cluster.kubeconfig).stdout)
        tenant.pod("by-hand", cluster.cuda_node)
        assert "the webhook did not answer" in tenant.explain(tenant.labelled("app", cluster.cuda_node))
        assert tenant.compile("by-hand").all_hit
    finally:
        cluster.kubectl("scale", "-n", "tkm-system", OPERATOR, "--replicas=2")
        cluster.rolled_out()
