"""`sweep plan`: length buckets for a manifest, and the largest safe batch for each."""
