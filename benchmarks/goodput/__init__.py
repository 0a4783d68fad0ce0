"""What one schedule of faults costs the same training under three kinds of recovery. It needs root."""
