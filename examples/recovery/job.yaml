# The job of `make demo`. To kill a rank yourself, take its pid from the output of:
# shunter sandbox run --ignore-devices examples/recovery
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: demo
  annotations:
    shunter.dev/profile: resilient # When one rank fails, all of them start again in the pods that they have.
    shunter.dev/progress-pattern: 'step (?P<step>\d+)/(?P<total>\d+): loss (?P<loss>\S+)'
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &template
        spec:
          containers:
            - name: pytorch
              image: docker.io/library/python:3.11
              command: [python3, /example/train.py]
              env:
                - {name: CHECKPOINT, value: /checkpoints/latest.json}
              resources:
                limits: {nvidia.com/gpu: 1} # The script uses none. It gives the report GPU time to count.
              volumeMounts:
                - {name: example, mountPath: /example}
                - {name: checkpoints, mountPath: /checkpoints}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - {name: example, configMap: {name: demo}}
            - {name: checkpoints, persistentVolumeClaim: {claimName: demo}}
            - {name: shared-memory, emptyDir: {medium: Memory}}
    Worker:
      replicas: 2
      template: *template
