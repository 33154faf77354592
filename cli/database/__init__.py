"""The commands that open the database directly, without a server."""
