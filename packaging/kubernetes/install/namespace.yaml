apiVersion: v1
kind: Namespace
metadata:
  name: cdi-hooks
  labels:
    pod-security.kubernetes.io/enforce: privileged
