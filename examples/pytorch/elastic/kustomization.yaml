resources: [job.yaml]
configMapGenerator:
  - name: elastic-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
