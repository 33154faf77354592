"""Runs shell commands, and everything that they start."""
