# Trusts additional certificate authorities for registries and proxies.
# Generate a ConfigMap tkm-ca with the key ca.crt.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tkm-operator-controller-manager, namespace: tkm-system}
      spec:
        template:
          spec:
            containers:
              - name: manager
                env:
                  - {name: TKM_REGISTRY_CA_FILE, value: /etc/tkm/ca/ca.crt}
                volumeMounts:
                  - {name: ca, mountPath: /etc/tkm/ca, readOnly: true}
            volumes:
              - name: ca
                configMap: {name: tkm-ca}
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: tkm-agent, namespace: tkm-system}
      spec:
        template:
          spec:
            containers:
              - name: agent
                env:
                  - {name: TKM_REGISTRY_CA_FILE, value: /etc/tkm/ca/ca.crt}
                volumeMounts:
                  - {name: ca, mountPath: /etc/tkm/ca, readOnly: true}
            volumes:
              - name: ca
                configMap: {name: tkm-ca}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tkm-hub, namespace: tkm-system}
      spec:
        template:
          spec:
            containers:
              - name: hub
                env:
                  - {name: TKM_REGISTRY_CA_FILE, value: /etc/tkm/ca/ca.crt}
                volumeMounts:
                  - {name: ca, mountPath: /etc/tkm/ca, readOnly: true}
            volumes:
              - name: ca
                configMap: {name: tkm-ca}
