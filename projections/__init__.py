"""Views: tables that are built from the log, and can be rebuilt from it."""
