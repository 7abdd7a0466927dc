"""Descents on costs that may have many valleys, or none: a hypothesis, and the expression given to `minimize`."""
