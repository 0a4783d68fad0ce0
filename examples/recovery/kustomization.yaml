apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [volume.yaml, job.yaml]
configMapGenerator:
  - name: demo
    files: [train.py]
    options: {disableNameSuffixHash: true}
