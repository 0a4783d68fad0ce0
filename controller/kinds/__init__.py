"""Translations from each job kind to the engine's description, and back to its status. No I/O."""
