"""The commands for other systems' tables."""
