"""Speed, memory and search quality, each beside a peer in the same run. See docs/benchmarks.md."""
