"""Memory as a CUDA card sees it: torch's caching allocator, and what libraries take from it."""
