"""Each stage's search: what it runs on, what it tries next, and when it is over."""
