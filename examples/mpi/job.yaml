# Build the Dockerfile beside this file, put the image's name below, then:
# kubectl apply -k examples/mpi
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  name: mpi-example
spec:
  slotsPerWorker: 2
  runPolicy:
    # The workers only sleep, so they would outlast the job.
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: mpi
              image: mpi-example
              command: [mpirun, --allow-run-as-root, --bind-to, none, /usr/bin/python3, /example/train.py]
    Worker:
      replicas: 2
      template:
        spec:
          # `sleep` ignores the request to stop.
          terminationGracePeriodSeconds: 1
          containers:
            - name: mpi
              image: mpi-example
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: mpi-example}}
