"""The task aggregate and its rules. Start with `state_machine.py`."""
