# kubectl apply -k examples/xgboost
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: xgboost-example
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: xgboost
              image: docker.io/library/python:3.11
              command:
                - sh
                - -c
                - pip install --quiet xgboost-cpu==3.2.0 && exec python /example/train.py
              volumeMounts:
                - {name: example, mountPath: /example}
          volumes:
            - {name: example, configMap: {name: xgboost-example}}
    Worker:
      replicas: 2
      template: *pod
