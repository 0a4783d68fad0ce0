# kubectl apply -k examples/tensorflow
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: tensorflow-example
spec:
  successPolicy: AllWorkers
  tfReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: tensorflow
              image: docker.io/library/python:3.11
              command:
                - sh
                - -c
                - pip install --quiet tensorflow-cpu==2.22.0 && exec python /example/train.py
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: tensorflow-example}}
