apiVersion: v1
kind: Pod
metadata:
  name: llama
spec:
  containers:
    - name: server
      image: registry.example.com/acme/llama-server:v3
      env:
        - {name: TRITON_CACHE_DIR, value: /cache}
      volumeMounts:
        - {name: kernels, mountPath: /cache}
  volumes:
    - name: kernels
      csi:
        driver: csi.tkm.io
        volumeAttributes:
          cacheName: llama
