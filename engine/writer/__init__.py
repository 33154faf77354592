"""The write path: one thread that runs waiting commands in one transaction."""
