"""Reads, inspects, reconciles and imports the task tables of other systems."""
