"""Prometheus collectors, and the server for metrics and health."""
