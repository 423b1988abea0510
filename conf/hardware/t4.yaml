# CUDA, held to about the capacity of this card: T4
device: cuda
memory_limit: 14.5GiB
compute_capability: 7.5
context_margin: 1.5GiB
