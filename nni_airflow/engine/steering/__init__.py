"""Changing a run while it is going."""
