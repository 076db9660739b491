"""Predicts how diabetes progresses. It knows nothing of sweeps."""
