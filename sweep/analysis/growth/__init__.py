"""How a cost grows along a curve."""
