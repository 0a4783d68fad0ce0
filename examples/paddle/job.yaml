# kubectl apply -k examples/paddle
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: paddle-example
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: paddle
              image: docker.io/library/python:3.11
              command:
                - sh
                - -c
                - pip install --quiet paddlepaddle==3.3.1 && exec python -m paddle.distributed.launch /example/train.py
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: paddle-example}}
