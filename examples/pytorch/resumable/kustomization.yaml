# The model that the spot and resilient examples train.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: resumable-model
    files: [resumable.py]
    options: {disableNameSuffixHash: true}
