"""Hands waiting tasks to agents, and frees those that waited for others."""
