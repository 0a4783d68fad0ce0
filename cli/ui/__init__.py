"""`shunter ui`: read-only pages about jobs, served on loopback with the user's own rights."""
