apiVersion: v2
name: shunter
description: One Kubernetes operator for Kubeflow's training jobs
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRDs use CEL's optionalOldSelf. The suffix admits vendors' versions, such as 1.30.2-eks-1.
kubeVersion: ">=1.30.0-0"
keywords: [kubeflow, training, pytorch, operator]
