"""What users write: sweep files, search spaces and references. No I/O but reading those files."""
