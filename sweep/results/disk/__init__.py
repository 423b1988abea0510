"""A sweep's files: writing them, reading them back, and its folder."""
