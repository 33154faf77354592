"""Measures Onward, and other queues in turn on the same machine. `docs/performance.md` has the method."""
