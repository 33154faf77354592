"""The request and reply models of the HTTP API."""
