"""The I/O around planning: caches, expectations, writes, live reads, Events and leader election."""
