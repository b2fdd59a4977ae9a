apiVersion: v1
kind: Service
metadata:
  name: tkm-operator-webhook-service
  namespace: tkm-system
spec:
  selector:
    app.kubernetes.io/name: tkm
    app.kubernetes.io/component: operator
  ports:
    - {name: https, port: 443, targetPort: 9443}
