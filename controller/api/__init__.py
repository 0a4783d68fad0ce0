"""The types that kinds, planning and sync share. No I/O."""
