resources: [job.yaml]
configMapGenerator:
  - name: xgboost-example
    files: [train.py]
    options: {disableNameSuffixHash: true}
