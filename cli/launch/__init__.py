"""`shunter launch`: from a folder and a command to a running TrainJob."""
