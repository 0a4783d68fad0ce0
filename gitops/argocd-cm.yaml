# Health checks for Argo CD. This is a patch: applied whole, it would replace the other settings in argocd-cm.
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file gitops/argocd-cm.yaml
# A key names a group and a kind, so MPIJob's covers both v1 and v2beta1.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.kubeflow.org_PyTorchJob: &health |
    local status = obj.status or {}
    local holds = {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.status == "True" then
        holds[condition.type] = condition
      end
    end

    local function health(verdict, source)
      return {status = verdict, message = source.message or source.reason or ""}
    end

    if holds.Failed then
      return health("Degraded", holds.Failed)
    end
    -- A TrainJob says Complete where the other kinds say Succeeded.
    if holds.Succeeded or holds.Complete then
      return health("Healthy", holds.Succeeded or holds.Complete)
    end
    if holds.Suspended then
      return health("Suspended", holds.Suspended)
    end
    -- A running TrainJob has no condition, so the operator's own record tells what it is doing.
    local record = status.shunter or {}
    local otherwise = {message = record.phase or "No operator has started the job yet"}
    return health("Progressing", record.waiting or holds.Restarting or holds.Running or otherwise)
  resource.customizations.health.kubeflow.org_TFJob: *health
  resource.customizations.health.kubeflow.org_XGBoostJob: *health
  resource.customizations.health.kubeflow.org_PaddleJob: *health
  resource.customizations.health.kubeflow.org_JAXJob: *health
  resource.customizations.health.kubeflow.org_MPIJob: *health
  resource.customizations.health.trainer.kubeflow.org_TrainJob: *health
