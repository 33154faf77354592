"""The event-sourced application: commands, queries, the writer and maintenance."""
