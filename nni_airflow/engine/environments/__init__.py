"""A run's environments: starting, watching and stopping them, and moving files to and from them."""
