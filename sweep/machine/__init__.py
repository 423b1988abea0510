"""Facts about the host. Nothing here imports torch."""
