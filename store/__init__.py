"""The event log and the operational tables, on PostgreSQL and SQLite."""
