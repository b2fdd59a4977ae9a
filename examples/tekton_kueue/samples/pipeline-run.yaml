# Warms a cache on a GPU, and pushes it. Tekton gives the steps the registry credentials of their service account.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: warm-kernels-
  namespace: pipelines
  annotations:
    kueue.konflux-ci.dev/requests-cpu: "4"
    kueue.konflux-ci.dev/requests-memory: 16Gi
    kueue.konflux-ci.dev/requests-nvidia.com_gpu: "1"
spec:
  pipelineSpec:
    tasks:
      - name: warm-and-push
        taskSpec:
          volumes:
            - {name: cache, emptyDir: {}}
          stepTemplate:
            env:
              - {name: TRITON_CACHE_DIR, value: /var/cache/tkm/triton}
              - {name: TRITON_CACHE_AUTOTUNING, value: "1"}
              - {name: HOME, value: /tekton/home}
            volumeMounts:
              - {name: cache, mountPath: /var/cache/tkm}
          steps:
            - name: warm
              image: registry.example.com/acme/trainer:v1
              command: [python, train.py, --steps=1]
              computeResources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {nvidia.com/gpu: "1"}
            - name: push
              image: registry.example.com/tkm:0.2.0
              command: [tkm, push, "registry.example.com/acme/trainer-kernels:v1", --strip]
              args: [--for, "registry.example.com/acme/trainer:v1"]
