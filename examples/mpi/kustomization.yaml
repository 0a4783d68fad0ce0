resources: [job.yaml]
configMapGenerator:
  - name: mpi-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
