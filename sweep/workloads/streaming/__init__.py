"""`task=stream`: the input in chunks, with the state carried over."""
