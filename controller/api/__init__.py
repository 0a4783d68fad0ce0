"""The vocabulary that kinds, planning and the shell share. No I/O."""
