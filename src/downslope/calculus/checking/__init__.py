"""Finds the wrong line in a learner's notes, by numbers and never by the rules. Start at `checker.py`."""
