"""Every decision, as pure functions of a snapshot. No I/O and no clock."""
