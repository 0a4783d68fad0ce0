# Health checks for Flux 2.5 or later, as a JSON patch for the Kustomization that applies your jobs.
#   kubectl --namespace flux-system patch kustomization NAME --type json --patch-file gitops/flux-health-checks.yaml
- op: add
  path: /spec/healthCheckExprs
  value:
    - apiVersion: kubeflow.org/v1
      kind: PyTorchJob
      # Flux gives an expression no `status` until the job has one, and has() cannot ask whether a variable exists.
      # managedFields tells whether anyone has written a status. Flux evaluates this expression first.
      inProgress: &unwritten >-
        has(metadata.managedFields) &&
        !metadata.managedFields.exists(entry, has(entry.subresource) && entry.subresource == 'status')
      failed: &failed >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Failed' && c.status == 'True')
      # A TrainJob says Complete where the other kinds say Succeeded.
      current: &succeeded >-
        has(status.conditions) &&
        status.conditions.exists(c, c.type in ['Succeeded', 'Complete'] && c.status == 'True')
    - {apiVersion: kubeflow.org/v1, kind: TFJob, inProgress: *unwritten, failed: *failed, current: *succeeded}
    - {apiVersion: kubeflow.org/v1, kind: XGBoostJob, inProgress: *unwritten, failed: *failed, current: *succeeded}
    - {apiVersion: kubeflow.org/v1, kind: PaddleJob, inProgress: *unwritten, failed: *failed, current: *succeeded}
    - {apiVersion: kubeflow.org/v1, kind: JAXJob, inProgress: *unwritten, failed: *failed, current: *succeeded}
    # This covers v2beta1 too. Flux looks only at the group and the kind, and refuses a second entry for them.
    - {apiVersion: kubeflow.org/v1, kind: MPIJob, inProgress: *unwritten, failed: *failed, current: *succeeded}
    - apiVersion: trainer.kubeflow.org/v1alpha1
      kind: TrainJob
      inProgress: *unwritten
      failed: *failed
      current: *succeeded
