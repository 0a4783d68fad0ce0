"""Checking manifests without a cluster: as the API server would, as the operator would, and for common mistakes."""
