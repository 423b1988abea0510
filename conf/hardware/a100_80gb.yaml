# CUDA, held to about the capacity of this card: A100, 80 GB
device: cuda
memory_limit: 79GiB
compute_capability: 8.0
context_margin: 1.5GiB
