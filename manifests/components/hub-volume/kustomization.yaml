# Declares the hub's claim, which the operator would otherwise create in the default storage class.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tkm-hub, namespace: tkm-system}
      spec:
        template:
          spec:
            # On OpenShift, which assigns a group itself, remove this with a patch of your own.
            securityContext: {fsGroup: 65532}
            containers:
              - name: hub
                env:
                  - {name: TKM_DURABLE, value: "true"}
            volumes:
              - {name: data, emptyDir: null, persistentVolumeClaim: {claimName: tkm-hub}}
