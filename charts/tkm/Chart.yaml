apiVersion: v2
name: tkm
description: Warm GPU kernel caches for Kubernetes pods
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
keywords: [gpu, triton, pytorch, vllm, cache]
annotations:
  licenses: Apache-2.0
