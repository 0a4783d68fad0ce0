"""A local cluster whose pods are host processes."""
