apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.tkm.io
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  podInfoOnMount: true # without it, a pod could claim to be in any namespace
  fsGroupPolicy: None # a change of owner would copy every file up
