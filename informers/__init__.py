"""An API client, and caches that follow the API server. Knows nothing of jobs."""
