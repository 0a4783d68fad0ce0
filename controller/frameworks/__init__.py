"""One small module per training framework. No I/O."""
