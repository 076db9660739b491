"""Holds the `nni` package that trials import."""
