"""Where time and memory go: by module, by line, and inside the user's own code."""
