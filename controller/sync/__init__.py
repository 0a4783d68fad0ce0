"""The shell around planning: caches, expectations, writes, events and leader election."""
