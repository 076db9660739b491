"""Before a run starts or goes on: checking it, and fixing its config and code."""
