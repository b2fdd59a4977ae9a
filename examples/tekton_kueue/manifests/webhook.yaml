apiVersion: v1
kind: Service
metadata:
  name: tekton-kueue
spec:
  selector: {app.kubernetes.io/name: tekton-kueue}
  ports:
    - {port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tekton-kueue
webhooks:
  - name: pipelineruns.tekton-kueue.tkm.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail # a run that slipped by would take quota that nobody counts
    clientConfig: # the operator fills in the caBundle
      service: {name: tekton-kueue, namespace: tekton-kueue, path: /mutate-tekton-dev-v1-pipelinerun}
    namespaceSelector:
      matchLabels: {tekton-kueue.tkm.io/managed: "true"}
    rules:
      - {apiGroups: [tekton.dev], apiVersions: [v1], resources: [pipelineruns], operations: [CREATE]}
