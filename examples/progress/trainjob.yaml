# Every TrainJob can report. Name an image that holds the script, transformers and accelerate.
# It needs the torch-distributed runtime of charts/shunter-runtimes.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: tiny-transformer
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 1
    image: registry.example.com/progress:1
    command: [python, examples/progress/tiny_transformer.py]
