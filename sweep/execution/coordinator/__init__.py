"""What runs in the user's own process."""
