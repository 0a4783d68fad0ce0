apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../resumable, job.yaml, volume.yaml]
configMapGenerator:
  - name: resilient-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
