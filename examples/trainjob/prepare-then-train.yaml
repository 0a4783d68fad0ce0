# A runtime of one's own: a preparation step, then training that restarts as a whole, unless it exits with 42.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: prepare-then-train
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 2
    torch: {}
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
        rules:
          - action: FailJobSet
            onJobFailureReasons: [PodFailurePolicy]
      replicatedJobs:
        - name: prepare
          template:
            spec:
              template:
                spec:
                  containers:
                    - name: prepare
                      image: busybox:1.37.0
                      command: [echo, data is ready]
        - name: node
          dependsOn:
            - {name: prepare, status: Complete}
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              # One failed pod fails the group, and the failure policy above then decides.
              backoffLimit: 0
              podFailurePolicy:
                rules:
                  - action: FailJob
                    onExitCodes: {operator: In, values: [42]}
              template:
                spec:
                  restartPolicy: Never
                  containers:
                    - name: node
                      image: busybox:1.37.0
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: staged
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: prepare-then-train
  trainer:
    command: [sh, -c, 'echo "node $PET_NODE_RANK of $PET_NNODES"']
