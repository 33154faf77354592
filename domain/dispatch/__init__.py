"""What decides whether a waiting task may go to an agent now: lanes, limits, windows and breakers."""
