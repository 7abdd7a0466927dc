"""Derivatives, one rule at a time. Start at `rules.py`, then `derivation.py`."""
