# A Master and two Workers train one model on CPUs.
# `shunter sandbox`, started in the checkout, runs this as it is. For a cluster, name an image that holds the script.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: spirals
spec:
  # The default, auto, starts one process per GPU, or else one per core of the machine.
  nprocPerNode: "1"
  runPolicy:
    backoffLimit: 2
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &replica
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/spirals:1
              command: [torchrun, examples/pytorch/train.py]
              env:
                - name: OMP_NUM_THREADS
                  value: "1"
              resources:
                requests: {cpu: "1", memory: 512Mi}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *replica
