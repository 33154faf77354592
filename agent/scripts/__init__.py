"""Runs shell commands, and controls the processes that they start."""
