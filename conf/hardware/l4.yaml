# CUDA, held to about the capacity of this card: L4
device: cuda
memory_limit: 21.5GiB
compute_capability: 8.9
context_margin: 1.5GiB
