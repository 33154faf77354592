"""The Django project of the real faults."""
