"""Edits of a built model."""
