"""What the commands that look at, follow and change jobs in a cluster share."""
