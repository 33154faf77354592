"""The commands that submit, show and act on tasks."""
