# The same training as a TrainJob, on the torch-distributed runtime of charts/shunter-runtimes.
# It uses the code and the volume that job.yaml does, so apply that first, and then:
# kubectl apply -f examples/pytorch/resilient/trainjob.yaml
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: resilient-trainjob
  annotations:
    shunter.dev/profile: resilient
    shunter.dev/checkpoint-signal: SIGUSR1
    shunter.dev/progress-pattern: 'step (?P<step>\d+)/(?P<total>\d+): loss (?P<loss>\S+)'
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 3
    numProcPerNode: 1
    command: [torchrun, /example/train.py]
    env:
      - {name: CHECKPOINT, value: /checkpoints/trainjob.pt}
  runtimePatches:
    - manager: example.com/resilient
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        terminationGracePeriodSeconds: 30
                        securityContext:
                          runAsNonRoot: true
                          runAsUser: 1000
                          fsGroup: 1000
                          seccompProfile: {type: RuntimeDefault}
                        containers:
                          - name: node
                            securityContext:
                              allowPrivilegeEscalation: false
                              capabilities: {drop: [ALL]}
                            volumeMounts:
                              - {name: example, mountPath: /example}
                              - {name: checkpoints, mountPath: /checkpoints}
                        volumes:
                          - name: example
                            projected:
                              sources: [{configMap: {name: resilient-example}}, {configMap: {name: resumable-model}}]
                          - {name: checkpoints, persistentVolumeClaim: {claimName: resilient-example}}
