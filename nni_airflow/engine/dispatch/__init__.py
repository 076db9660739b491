"""The run's one writer, and the watches that stand in for it or wait on it."""
