"""The commands that are about a card which may not be at hand."""
