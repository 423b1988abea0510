"""The commands and tables that are about a card which may not be at hand."""
