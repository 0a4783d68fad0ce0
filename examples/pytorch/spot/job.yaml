# kubectl apply -k examples/pytorch/spot
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: spot-example
  annotations:
    shunter.dev/restart-scope: job # When one pod fails or is lost, all of them start again.
    shunter.dev/max-disruptions: "100" # Evictions and lost nodes spend this, not backoffLimit.
    shunter.dev/report-progress: "true"
    shunter.dev/progress-timeout: 10m # Restart if training hangs.
    shunter.dev/startup-timeout: 2h # Give up if no nodes come.
spec:
  nprocPerNode: "1"
  runPolicy:
    backoffLimit: 3 # For crashes and hangs.
    cleanPodPolicy: Running
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        spec:
          # A restart waits for every old pod, and a hung one takes all of this time.
          terminationGracePeriodSeconds: 10
          containers:
            - name: pytorch
              image: docker.io/library/python:3.11
              command:
                - sh
                - -c
                - pip install --quiet numpy torch==2.13.0 && exec torchrun /example/train.py
              env:
                - {name: CHECKPOINT, value: /checkpoints/latest.pt}
              volumeMounts:
                - {name: example, mountPath: /example}
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - name: example
              projected:
                sources: [{configMap: {name: spot-example}}, {configMap: {name: resumable-model}}]
            - {name: checkpoints, persistentVolumeClaim: {claimName: spot-example}}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *template
