"""Curves on one machine, and how they get there."""
