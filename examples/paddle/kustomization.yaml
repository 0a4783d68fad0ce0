resources: [job.yaml]
configMapGenerator:
  - name: paddle-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
