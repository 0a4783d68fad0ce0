"""Reading the logs of all a job's replicas, once or as they grow."""
