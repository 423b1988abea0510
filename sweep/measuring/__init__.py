"""Measures a model in this process, with no pipes."""
