"""What one step does with a model."""
