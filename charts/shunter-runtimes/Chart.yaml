apiVersion: v2
name: shunter-runtimes
description: ClusterTrainingRuntimes under the names that the Kubeflow SDK and its guides use
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [kubeflow, training, trainjob]
