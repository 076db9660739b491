"""The platforms that are built on Kubernetes: plain Pods, Kubeflow and FrameworkController."""
