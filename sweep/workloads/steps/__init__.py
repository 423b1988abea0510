"""The user's own way from a batch to the loss."""
