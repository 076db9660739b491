"""Storage, and the channels that run over it."""
