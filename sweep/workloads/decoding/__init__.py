"""`task=generate`: a model's own decoding."""
