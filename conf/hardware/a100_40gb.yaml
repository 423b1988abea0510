# CUDA, held to about the capacity of this card: A100, 40 GB
device: cuda
memory_limit: 39GiB
compute_capability: 8.0
context_margin: 1.5GiB
