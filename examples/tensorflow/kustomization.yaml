resources: [job.yaml]
configMapGenerator:
  - name: tensorflow-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
