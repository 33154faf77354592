"""The routes. Each turns a request into a command or a query, and no more."""
