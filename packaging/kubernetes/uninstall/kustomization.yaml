# The same DaemonSet with another command, so that it takes the installer's place on each node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../install
patches:
  - target: {kind: DaemonSet, name: cdi-hooks}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/args
        value: [uninstall, --host=/host, --status-file=/status/left]
      # A node that waits for a container to stop must not hold up the others.
      - op: replace
        path: /spec/updateStrategy/rollingUpdate/maxUnavailable
        value: 100%
