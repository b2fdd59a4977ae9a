apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tkm-operator-mutating-webhook-configuration
webhooks:
  # In a namespace that has the label, this gives it to the pods that ask for a GPU. The next entries then see them.
  - name: learning-namespaces.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: tkm-operator-webhook-service, namespace: tkm-system, path: /label-gpu-pod}
    objectSelector:
      matchExpressions:
        - {key: tkm.io/learn, operator: DoesNotExist}
        - {key: tkm.io/cache, operator: DoesNotExist}
        - {key: tkm.io/skip, operator: NotIn, values: ["true"]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, tkm-system]}
        - {key: tkm.io/learn, operator: In, values: ["true"]}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  - name: pods.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # If the operator is down, pods are still admitted, and start cold.
    failurePolicy: Ignore
    # A later webhook may add the container that requests the GPU.
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    # The operator fills in the caBundle.
    clientConfig:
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
  # A selector cannot match either of two labels, so the same webhook is listed again.
  - name: learning-pods.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    clientConfig:
      service: {name: tkm-operator-webhook-service, namespace: tkm-system, path: /mutate-v1-pod}
    objectSelector:
      matchExpressions:
        - {key: tkm.io/learn, operator: Exists}
        - {key: tkm.io/cache, operator: DoesNotExist}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, tkm-system]}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  - name: hub-volume.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: tkm-operator-webhook-service, namespace: tkm-system, path: /mutate-hub}
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: tkm
        app.kubernetes.io/component: hub
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  # The last two entries only warn whoever applies an object. They are listed here to share the certificate.
  - name: label-warnings.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: tkm-operator-webhook-service, namespace: tkm-system, path: /warn}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, tkm-system]}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
      - apiGroups: [apps, batch]
        apiVersions: [v1]
        resources: [deployments, replicasets, statefulsets, daemonsets, jobs, cronjobs]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: not-written-by-a-controller
        expression: >-
          !has(object.metadata.ownerReferences) &&
          !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
      - name: mentions-a-label
        expression: >-
          [object.metadata, object.spec.?template.metadata.orValue({}),
            object.spec.?jobTemplate.spec.template.metadata.orValue({})].exists(metadata,
              ['labels', 'annotations'].exists(field,
                ['tkm.io/cache', 'tkm.io/learn'].exists(key, key in metadata[?field].orValue({}))))
  - name: name-warnings.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: tkm-operator-webhook-service, namespace: tkm-system, path: /warn}
    rules:
      - apiGroups: [tkm.io]
        apiVersions: [v1alpha1]
        resources: [tritonkernelcaches, tritonkernelcacheclusters, tritonkernelcachebuilds]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: too-long-for-a-label
        expression: size(object.spec.?cacheName.orValue(object.metadata.name)) > 63
