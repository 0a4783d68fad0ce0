resources: [job.yaml]
configMapGenerator:
  - name: jax-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
