apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tkm-operator-mutating-webhook-configuration
webhooks:
  - name: pods.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore # without the operator, pods start cold
    reinvocationPolicy: IfNeeded # another webhook may add the container that has the GPU
    timeoutSeconds: 5
    clientConfig: # the operator fills in the caBundle
      service: {name: tkm-operator-webhook-service, namespace: tkm-system, path: /mutate-v1-pod}
    objectSelector:
      matchExpressions:
        - {key: tkm.io/cache, operator: Exists}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, tkm-system]}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
