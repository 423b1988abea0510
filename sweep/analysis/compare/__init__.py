"""One curve against another."""
