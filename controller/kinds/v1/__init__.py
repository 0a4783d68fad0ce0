"""The six `kubeflow.org/v1` kinds."""
