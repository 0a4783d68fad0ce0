# kubectl apply -k examples/pytorch/elastic
# kubectl scale pytorchjob elastic-example --replicas 3
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: elastic-example
spec:
  nprocPerNode: "1"
  elasticPolicy:
    minReplicas: 2
    maxReplicas: 3
    maxRestarts: 100
    rdzvConf:
      # How long to wait for more workers once there are enough. torchrun's default is 30 s.
      - {key: last_call_timeout, value: "3"}
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: docker.io/library/python:3.11
              command:
                - sh
                - -c
                - pip install --quiet numpy torch==2.13.0 && exec torchrun /example/train.py
              env:
                # Otherwise torch 2.13 never tells a worker that joins later where rank 0 listens.
                - {name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE, value: "1"}
              volumeMounts:
                - {name: example, mountPath: /example}
                - {name: state, mountPath: /state}
          volumes:
            - {name: example, configMap: {name: elastic-example}}
            - {name: state, emptyDir: {}}
