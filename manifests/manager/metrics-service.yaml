apiVersion: v1
kind: Service
metadata:
  name: tkm-operator-controller-manager-metrics-service
  labels:
    app.kubernetes.io/component: operator
    control-plane: controller-manager
spec:
  selector:
    app.kubernetes.io/name: tkm
    app.kubernetes.io/component: operator
  ports:
    - {name: https, port: 8443, targetPort: metrics}
