"""`shunter doctor`: what would go wrong in a cluster, before or after the install. Start at `checks.py`."""
