# kubectl apply -k examples/pytorch/resilient
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resilient-example
  annotations:
    shunter.dev/profile: resilient # All that needs no knowledge of the code.
    shunter.dev/checkpoint-signal: SIGUSR1 # train.py then saves and exits.
    shunter.dev/progress-pattern: 'step (?P<step>\d+)/(?P<total>\d+): loss (?P<loss>\S+)'
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        spec:
          # A step and a save must fit in this time.
          terminationGracePeriodSeconds: 30
          # With the container's own, this passes the `restricted` level of Pod Security.
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: pytorch
              image: docker.io/pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
              command: [torchrun, /example/train.py]
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              env:
                - {name: CHECKPOINT, value: /checkpoints/latest.pt}
              volumeMounts:
                - {name: example, mountPath: /example}
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - name: example
              projected:
                sources: [{configMap: {name: resilient-example}}, {configMap: {name: resumable-model}}]
            - {name: checkpoints, persistentVolumeClaim: {claimName: resilient-example}}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *template
