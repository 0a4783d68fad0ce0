# Checkpoints must outlive any node, and every pod reads them. Name a storage class that allows ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tutorial
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
