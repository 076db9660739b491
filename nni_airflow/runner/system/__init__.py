"""Processes, locks and shell commands, on POSIX systems and on Windows."""
