"""The tree of a formula, the names in it, and how it is printed. Start at `tree.py`."""
