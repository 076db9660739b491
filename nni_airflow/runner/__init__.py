"""What is shipped to workers. It needs only Python 3.8, and imports nothing else of ours."""
