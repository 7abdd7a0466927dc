"""Tree to numbers: in float64, as Python source, or to any number of digits to compare two formulas."""
