# kubectl apply -k examples/jax
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: jax-example
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: jax
              image: docker.io/library/python:3.11
              command:
                - sh
                - -c
                - pip install --quiet jax==0.10.2 && exec python /example/train.py
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: jax-example}}
