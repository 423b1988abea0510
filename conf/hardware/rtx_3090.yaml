# CUDA, held to about the capacity of this card: RTX 3090
device: cuda
memory_limit: 23.1GiB
compute_capability: 8.6
context_margin: 1.5GiB
