"""A node whose pods are host processes. It is no container runtime: images are ignored and nothing is isolated."""
