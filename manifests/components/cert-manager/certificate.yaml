apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: tkm-operator-selfsigned-issuer
  namespace: tkm-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: tkm-operator-serving-cert
  namespace: tkm-system
spec:
  secretName: tkm-operator-serving-cert
  dnsNames: [tkm-operator-webhook-service.tkm-system.svc]
  issuerRef: {kind: Issuer, name: tkm-operator-selfsigned-issuer}
