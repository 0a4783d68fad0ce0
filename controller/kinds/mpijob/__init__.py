"""MPIJob, whose one CRD serves Training Operator's v1 and MPI Operator's v2beta1."""
