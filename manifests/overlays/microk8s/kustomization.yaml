apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../default
components:
  - ../../components/kubelet-dir
configMapGenerator:
  - name: tkm-kubelet
    namespace: tkm-system
    literals:
      - dir=/var/snap/microk8s/common/var/lib/kubelet
