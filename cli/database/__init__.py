"""The commands that work straight on the database, with no server."""
