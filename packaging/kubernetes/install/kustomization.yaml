apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cdi-hooks
resources:
  - namespace.yaml
  - daemonset.yaml
images:
  - name: cdi-hooks
    newName: cdi-hooks  # Where you pushed the image.
    newTag: latest
configMapGenerator:
  - name: cdi-hooks
    files:
      - resctrl.yaml
    options:
      # The pods take up a new policy as they run.
      disableNameSuffixHash: true
