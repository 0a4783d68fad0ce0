# docker build --file examples/mpi/v2beta1/Dockerfile --tag IMAGE examples/mpi
# Push the image, put its name below, then:
# kubectl apply -f examples/mpi/v2beta1/job.yaml
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi-ssh
spec:
  slotsPerWorker: 2
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    # The workers only run sshd, so they would outlast the job.
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: mpi
              image: mpi-ssh-example
              command: [mpirun, --allow-run-as-root, --bind-to, none, /usr/bin/python3, /example/train.py]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: mpi
              image: mpi-ssh-example
              readinessProbe:
                tcpSocket: {port: 22}
                periodSeconds: 1
