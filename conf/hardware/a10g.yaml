# CUDA, held to about the capacity of this card: A10G
device: cuda
memory_limit: 21.5GiB
compute_capability: 8.6
context_margin: 1.5GiB
