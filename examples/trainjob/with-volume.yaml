# Two nodes write to one volume, which outlives the job. It needs the torch-distributed runtime of
# charts/shunter-runtimes, and a storage class that allows ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: with-volume
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 2
    command: [sh, -c, 'echo "node $PET_NODE_RANK was here" | tee "/checkpoints/node-$PET_NODE_RANK"']
  # `trainer` has no field for volumes, so the job patches the pods of its runtime.
  runtimePatches:
    - manager: example.com/volumes # Any name that tells this patch from others, such as Kueue's.
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node # The role that trains.
                template:
                  spec:
                    template:
                      spec:
                        volumes:
                          - name: checkpoints
                            persistentVolumeClaim: {claimName: checkpoints}
                        containers:
                          - name: node # The container that trains.
                            volumeMounts:
                              - {name: checkpoints, mountPath: /checkpoints}
