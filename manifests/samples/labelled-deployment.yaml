apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama
spec:
  selector:
    matchLabels: {app: llama}
  template:
    metadata:
      labels:
        app: llama
        tkm.io/cache: llama
    spec:
      containers:
        - name: server
          image: registry.example.com/acme/llama-server:v3
          resources:
            limits: {nvidia.com/gpu: 1}
