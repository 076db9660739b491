"""One search: what it runs on, what it tries next, and when it is over."""
