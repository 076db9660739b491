"""Programs of one file, which are piped to a Python on a host or in a container. They import nothing of ours."""
