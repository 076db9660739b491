"""Slurm. It uses only the public interface for platforms, as a package of its own would."""
