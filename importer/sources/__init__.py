"""Readers for the files and databases that hold other systems' tables."""
