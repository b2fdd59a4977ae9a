"""The labels and variables that the controllers of multi-pod workloads give to one pod of one run.

They follow the source of LeaderWorkerSet 0.10, Kubeflow's training operator 1.9 and KubeRay 1.7.
"""

_LWS = "leaderworkerset.sigs.k8s.io"


def leader_worker_set(run, rank, size=2):
    labels = {f"{_LWS}/name": run, f"{_LWS}/group-key": f"key-{run}", f"{_LWS}/worker-index": str(rank)}
    env = {"LWS_LEADER_ADDRESS": f"{run}-0.{run}.default", "LWS_GROUP_SIZE": size, "LWS_WORKER_INDEX": rank}
    return _pod(labels, env, {f"{_LWS}/size": str(size)})


def pytorch_job(run, rank, size=2):
    labels = {"training.kubeflow.org/operator-name": "pytorchjob-controller", "training.kubeflow.org/job-name": run}
    env = dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), f"{run}-master-0")
    env |= dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), 23456)
    return _pod(labels, env | {"WORLD_SIZE": size, "PET_NNODES": size, "RANK": rank, "PET_NODE_RANK": rank})


def ray_workers(run, rank):
    head = f"{run}-head-svc.default.svc.cluster.local"
    env = {"FQ_RAY_IP": head, "RAY_IP": f"{run}-head-svc", "RAY_PORT": 6379, "RAY_ADDRESS": f"{head}:6379"}
    env["KUBERAY_GEN_RAY_START_CMD"] = f"ray start --address={head}:6379 --block"
    return _pod({"ray.io/is-ray-node": "yes", "ray.io/cluster": run, "ray.io/identifier": f"{run}-{rank}"}, env)


def _pod(labels, env, annotations=()):
    variables = [{"name": name, "value": str(value)} for name, value in env.items()]
    return {"labels": labels, "annotations": dict(annotations), "env": variables}


CONTROLLERS = leader_worker_set, pytorch_job, ray_workers
