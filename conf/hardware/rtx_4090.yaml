# CUDA, held to about the capacity of this card: RTX 4090
device: cuda
memory_limit: 23.5GiB
compute_capability: 8.9
context_margin: 1.5GiB
