"""A runtime's ML policies: what each framework needs in the pods of a TrainJob. No I/O."""
