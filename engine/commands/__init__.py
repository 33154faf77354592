"""The requests that change something. Each asks the domain, and records the events that it returns."""
