"""Cron schedules and their ticks."""
