"""Two suites of 20 problems to minimise, which have none in common.

Tuners are designed on `design`. `held_out` is run only to publish, and docs/benchmarks.md says how often it has been.
"""
