"""The event-sourced application: commands, the writer and background duties."""
