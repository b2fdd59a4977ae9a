"""A namespace under `restricted` Pod Security, whose pods run real Triton."""

import json
from pathlib import Path

from e2e.cluster import until
from harness.workloads import MATMULS, SMALL, Compiled, tkm

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


class Tenant:
    label = "tkm.io/cache"

    def __init__(self, cluster, name, workload_image):
        self.cluster, self.name, self.image = cluster, name, workload_image
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        files = {
            "matmuls.py": MATMULS.read_text(),
            **{
                name: MATMULS.with_name(name).read_text()
                for name in ("many_kernels.py", "killed_teacher.py", "made_up.py")
            },
            "ca.crt": Path(cluster.ca_file).read_text() if cluster.ca_file else "",
        }
        self.apply("v1", "ConfigMap", "files", data=files)
        self.kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=60s")

    def kubectl(self, *arguments):
        return self.cluster.kubectl("-n", self.name, *arguments)

    def get(self, *arguments):
        return self.cluster.get("-n", self.name, *arguments)

    def apply(self, api_version, kind, name, metadata=None, **body):
        metadata = {"name": name, "namespace": self.name, **(metadata or {})}
        self.cluster.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})

    def cache(self, image, name="kernels", **spec):
        self.apply("tkm.io/v1alpha1", "TritonKernelCache", name, spec={"cacheImage": image, **spec})
        self.kubectl("wait", "--for=condition=Ready", f"tkc/{name}", "--timeout=120s")

    def container(self, name, command, cache_dir=None, image=None):
        mounts = [{"name": "files", "mountPath": "/files"}]
        mounts += [{"name": "kernels", "mountPath": cache_dir}] if cache_dir else []
        return {
            "name": name,
            "image": image or self.image,
            "command": command,
            "env": [{"name": "TRITON_CACHE_DIR", "value": cache_dir}] if cache_dir else [],
            "volumeMounts": mounts,
            "securityContext": RESTRICTED,
        }

    def pod_spec(self, node, containers, kernels=None, uid=1234, **more):
        return {
            "nodeSelector": {"kubernetes.io/hostname": node} if node else {},
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsUser": uid, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": containers,
            "volumes": [
                {"name": "files", "configMap": {"name": "files"}},
                *([{"name": "kernels", **kernels}] if kernels else []),
            ],
            **more,
        }

    def pod(self, name, node, cache_dir="/cache", uid=1234, **attributes):
        volume = {"csi": {"driver": "csi.tkm.io", "volumeAttributes": {"cacheName": "kernels", **attributes}}}
        containers = [self.container("main", ["sleep", "infinity"], cache_dir)]
        self.apply("v1", "Pod", name, spec=self.pod_spec(node, containers, volume, uid))

    def labelled(self, name, node, image=None, **annotations):
        """Creates a Deployment that requests its cache with the label alone, and returns the name of its pod."""
        template = self.labelled_template(name, node, image, annotations)
        selector = {"matchLabels": {"app": name}}
        self.apply("apps/v1", "Deployment", name, spec={"selector": selector, "template": template})
        return self.pod_of(name)

    def labelled_job(self, name, node):
        template = self.labelled_template(name, node, None, {}, restartPolicy="Never")
        self.apply("batch/v1", "Job", name, spec={"template": template})
        return until(lambda: self.get("pods", "-l", f"app={name}")["items"])[0]["metadata"]["name"]

    def labelled_pod(self, name, node, command, **annotations):
        """Creates a pod that runs `command` once."""
        template = self.labelled_template(name, node, None, annotations, restartPolicy="Never")
        template["spec"]["containers"][0]["command"] = command
        self.apply("v1", "Pod", name, **template)

    def output_of(self, pod):
        phase = until(lambda: {self.get("pod", pod)["status"]["phase"]} & {"Succeeded", "Failed"}, 300)
        output = self.kubectl("logs", pod, "--all-containers", "--ignore-errors")
        assert phase == {"Succeeded"}, output
        return output

    def labelled_template(self, name, node, image=None, annotations=(), **more):
        metadata = {
            "labels": {"app": name, self.label: "kernels"},
            "annotations": {f"tkm.io/{key}": value for key, value in dict(annotations).items()},
        }
        container = self.container("main", ["sleep", "infinity"], image=image)
        return {"metadata": metadata, "spec": self.pod_spec(node, [container], **more)}

    def pod_of(self, deployment):
        self.kubectl("rollout", "status", f"deployment/{deployment}", "--timeout=240s")
        pods = self.get("pods", "-l", f"app={deployment}")["items"]
        return next(pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"])

    def explain(self, pod):
        return tkm("explain", pod, "-n", self.name, "--kubeconfig", self.cluster.kubeconfig).stdout

    def compile(self, pod, gpu="cuda:90", shapes=SMALL, env=()):
        self.kubectl("wait", "--for=condition=Ready", f"pod/{pod}", "--timeout=240s")
        output = self.kubectl("exec", pod, "-c", "main", "--", "env", *env, "python3", "/files/matmuls.py", gpu, shapes)
        return Compiled(**json.loads(output))

    def push_cache(self, name, image, shapes=SMALL, flags=(), command=None):
        """Runs a pod that compiles a cache in the workload's image, and pushes it with the CLI in TKM's image."""
        trust = ["--ca-file=/files/ca.crt"] if self.cluster.ca_file else []
        build = self.container("build", command or ["python3", "/files/matmuls.py", "cuda:90", shapes], "/built")
        push = self.container(
            "push", ["tkm", "push", image, "/built", *trust, *flags], "/built", self.cluster.tkm_image
        )
        spec = self.pod_spec(None, [push], {"emptyDir": {}}, initContainers=[build], restartPolicy="Never")
        self.apply("v1", "Pod", name, spec=spec)
        self.output_of(name)

    def events(self, name, reason):
        selector = f"involvedObject.name={name},reason={reason}"
        return [event["message"] for event in self.get("events", "--field-selector", selector)["items"]]

    def delete_pods(self):
        self.kubectl("delete", "tkcb,deployments,jobs,pods", "--all", "--timeout=120s")
