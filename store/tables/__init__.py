"""The tables that are neither the log nor a view of it."""
