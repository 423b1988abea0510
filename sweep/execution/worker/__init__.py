"""What runs in the fork server and its workers, which alone build models."""
