resources: [job.yaml, volume.yaml]
configMapGenerator:
  - name: spot-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
