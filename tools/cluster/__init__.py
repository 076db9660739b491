"""A Kubernetes cluster on loopback, for tests and benchmarks: a real control plane, and stand-ins for the rest."""
