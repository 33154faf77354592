"""Reads. Each works on one snapshot of the database, and returns typed objects."""
