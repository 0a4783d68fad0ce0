"""The operator's side of the agents: their connections, and what each has last said."""
