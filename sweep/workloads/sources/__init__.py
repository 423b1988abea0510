"""Where a model's code comes from: the user's files, and other packages."""
