"""The environment's copy of the code, and each trial's working folder."""
