# A v1 job reports if it asks to. Name an image that holds the script and the kubeflow SDK.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: fit-line
  annotations:
    shunter.dev/report-progress: "true"
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/progress:1
              command: [python, examples/progress/fit_line.py]
