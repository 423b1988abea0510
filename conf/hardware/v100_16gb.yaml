# CUDA, held to about the capacity of this card: V100, 16 GB
device: cuda
memory_limit: 15.5GiB
compute_capability: 7.0
context_margin: 1.5GiB
