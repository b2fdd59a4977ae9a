from e2e.cluster import until
from harness.fakes.kueue import pods_ready
from harness.servers.signing import PASSWORD, Cosign

COMPILE = 'python3 /files/matmuls.py "$GPU" 0,1'
LIBRARY = "/opt/ffi/cache/add/add.so"
OTHER_COMPILERS = f"""
test -e {LIBRARY} || install -D /bin/true {LIBRARY}
install -D /bin/true /tmp/unknown-jit/add.so
"""
"""Imitates two compilers: one with a known cache that is bound to its path, and one that TKM does not know."""
SERVER = f"""
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(500 if self.path == "/work" and os.system({COMPILE!r}) else 200)
        self.end_headers()
http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def build(tenant, container, gpus, **spec):
    targets = [
        {
            "name": gpu.partition(":")[0],
            "nodeSelector": {"kubernetes.io/hostname": node},
            "env": [{"name": "GPU", "value": gpu}],
        }
        for gpu, node in gpus.items()
    ]
    spec["output"] = {"image": f"{tenant.cluster.registry}/built:{tenant.name}", **spec.get("output", {})}
    template = {"spec": tenant.pod_spec(None, [container])}
    # The namespace requires a seccomp profile, so the Build works only if the operator adds one.
    del template["spec"]["securityContext"]["seccompProfile"]
    tenant.apply(
        "tkm.io/v1alpha1", "TritonKernelCacheBuild", "build", spec={"template": template, "targets": targets, **spec}
    )


def status_when(tenant, holds):
    return until(lambda: (status := tenant.get("tkcb", "build").get("status")) and holds(status) and status, 400)


def test_one_build_makes_a_signed_cache_that_hits_on_both_kinds_of_gpu(cluster, tenant, tmp_path):
    gpus = {"cuda:90": cluster.cuda_node, "hip:gfx942": cluster.hip_node}
    cosign = Cosign(tmp_path / "cosign")
    cosign.set_up()
    key = f"--from-file=cosign.key={cosign.key()}", f"--from-literal=cosign.password={PASSWORD}"
    tenant.kubectl("create", "secret", "generic", "cosign", *key)

    build(
        tenant,
        tenant.container("main", ["sh", "-ec", COMPILE + OTHER_COMPILERS])
        | {"env": [{"name": "TVM_FFI_CACHE_DIR", "value": "/opt/ffi/cache"}]},
        gpus,
        output={"signingKey": {"name": "cosign"}},
        cacheName="kernels",
    )

    status = status_when(tenant, lambda status: "finishedAt" in status)
    assert status["phase"] == "Succeeded", status
    assert [target["compiledFor"] for target in status["targets"]] == [[gpu] for gpu in gpus]
    assert all({"coldSeconds", "warmSeconds"} < set(target) for target in status["targets"])
    assert [(target["outside"], target.get("unseen")) for target in status["targets"]] == [
        ([{"path": "/tmp/unknown-jit", "files": 1}], None)
    ] * 2
    assert "1 in /tmp/unknown-jit" in until(lambda: tenant.events("build", "ProofIncomplete"))[0]
    cluster.run(
        "cosign",
        "verify",
        f"--key={cosign.public()}",
        "--insecure-ignore-tlog",
        f"{cluster.registry}/built:{tenant.name}",
    )
    tags = cluster.run("crane", "ls", f"{cluster.registry}/built").stdout.split()
    assert tenant.name in tags
    assert not [tag for tag in tags if tag.startswith("tkm-part-")]
    until(lambda: not tenant.get("jobs")["items"])
    tenant.kubectl("wait", "--for=condition=Ready", "tkc/kernels", "--timeout=120s")
    for gpu, node in gpus.items():
        pod = tenant.labelled(gpu.partition(":")[0], node)
        assert tenant.compile(pod, gpu).all_hit
        tenant.kubectl(
            "exec", pod, "--", "sh", "-ec", f'cmp /bin/true "$TVM_FFI_CACHE_DIR/add/add.so"; touch {LIBRARY}'
        )
    assert "module tvm-ffi/add x1 (Recompiled" in until(lambda: tenant.events(pod, "CacheMiss"))[0]


def test_a_server_whose_kernel_differs_on_each_run_fails_its_proof(cluster, tenant):
    # A kernel's line number is part of its cache key.
    unsteady = SERVER.replace("/files/matmuls.py", "/tmp/moved.py")
    setup = "import time\nblank = '\\n' * (int(time.time()) % 10000)\n"
    setup += "open('/tmp/moved.py', 'w').write(blank + open('/files/matmuls.py').read())"
    server = tenant.container("server", ["python3", "-c", setup + unsteady]) | {
        "readinessProbe": {"httpGet": {"port": 8000}}
    }
    request = "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/work')"

    build(
        tenant,
        server,
        {"cuda:90": cluster.cuda_node},
        warmup=tenant.container("warmup", ["python3", "-c", request]),
        cacheName="kernels",
    )

    status = status_when(tenant, lambda status: "finishedAt" in status)
    assert status["conditions"][0]["reason"] == "ProofFailed", status
    assert not status["targets"][0].get("unseen"), "the watcher could not open the server's files"
    assert "kernel matmul x2" in status["conditions"][0]["message"]
    assert "GET /work" in tenant.kubectl("logs", status["pod"], "-c", "server")
    assert tenant.get("tkc")["items"] == []
    assert cluster.run("crane", "digest", f"{cluster.registry}/built:{tenant.name}", check=False).returncode


def test_a_queued_build_is_ready_for_kueue_while_it_runs_and_its_job_completes_after_one_pod(cluster, tenant):
    def job():
        return tenant.get("job", name)

    def name_of(step):
        return until(lambda: [each for each in tenant.kubectl("get", "jobs", "-o", "name").split() if step in each])[
            0
        ].partition("/")[2]

    def admit(name):
        tenant.kubectl("patch", "job", name, '--patch={"spec": {"suspend": false}}')  # This is how Kueue admits a Job.

    held = tenant.container("main", ["sh", "-ec", f"until test -e /tmp/go; do sleep 0.2; done; {COMPILE}"])
    build(tenant, held, {"cuda:90": cluster.cuda_node}, queueName="gpus")
    admit(name_of("preflight"))
    name = name_of("compile")
    assert not pods_ready(job())

    admit(name)
    until(lambda: pods_ready(job()))
    tenant.kubectl("exec", f"job/{name}", "-c", "main", "--", "touch", "/tmp/go")

    tenant.kubectl("wait", "--for=condition=Complete", f"job/{name}", "--timeout=300s")
    assert len(tenant.get("pods", "-l", f"job-name={name}")["items"]) == 1
    assert status_when(tenant, lambda status: "digest" in status["targets"][0] and status["phase"] == "Queued")


def test_what_admission_says_of_a_refused_pod_reaches_the_status(cluster, tenant):
    build(
        tenant,
        tenant.container("main", ["true"]) | {"securityContext": {}},
        {"cuda:90": cluster.cuda_node},
        timeout="25s",
    )

    assert (
        "violates PodSecurity"
        in status_when(tenant, lambda status: status["conditions"][0]["reason"] == "PodRefused")["conditions"][0][
            "message"
        ]
    )
    (failure,) = status_when(tenant, lambda status: status["phase"] == "Failed")["conditions"]
    assert (failure["reason"], "violates PodSecurity" in failure["message"]) == ("DeadlineExceeded", True)


def test_a_deployment_is_built_without_its_labels_once_its_secrets_are_right(cluster, tenant, tmp_path):
    def waits_for(message):
        return status_when(tenant, lambda status: message in status["conditions"][0].get("message", ""))

    server = tenant.container("server", ["sh", "-ec", f"GPU=cuda:90; {COMPILE}; exec python3 -m http.server"])
    server |= {"readinessProbe": {"tcpSocket": {"port": 8000}}, "envFrom": [{"secretRef": {"name": "token"}}]}
    template = {"metadata": {"labels": {"app": "llama"}}, "spec": tenant.pod_spec(cluster.cuda_node, [server])}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "llama"}}, "template": template}
    tenant.apply("apps/v1", "Deployment", "llama", spec=spec)
    tenant.kubectl("create", "secret", "generic", "cosign", "--from-literal=key=misnamed")
    output = {"image": f"{cluster.registry}/built:{tenant.name}", "signingKey": {"name": "cosign"}}
    spec = {"workloadRef": {"kind": "Deployment", "name": "llama"}, "targets": [{"name": "cuda"}], "output": output}
    tenant.apply("tkm.io/v1alpha1", "TritonKernelCacheBuild", "build", spec=spec)

    assert waits_for('secret "token" not found')["conditions"][0]["reason"] == "FailedMount"
    tenant.kubectl("create", "secret", "generic", "token")
    assert waits_for("no key named cosign.key")["phase"] == "Failed"
    assert ["preflight" in job["metadata"]["name"] for job in tenant.get("jobs")["items"]] == [True]

    cosign = Cosign(tmp_path / "cosign")
    cosign.set_up()
    tenant.kubectl("delete", "secret", "cosign")
    key = f"--from-file=cosign.key={cosign.key()}", f"--from-literal=cosign.password={PASSWORD}"
    tenant.kubectl("create", "secret", "generic", "cosign", *key)
    tenant.kubectl("annotate", "tkcb/build", "tkm.io/retry=1")
    status_when(tenant, lambda status: status["targets"][0].get("pod"))
    assert tenant.get("pods", "-l", "app=llama")["items"] == []
    status = status_when(tenant, lambda status: "finishedAt" in status)
    assert (status["phase"], status["targets"][0].get("compiledFor")) == ("Succeeded", ["cuda:90"]), status
