# CUDA, held to about the capacity of this card: H200, 141 GB
device: cuda
memory_limit: 139GiB
compute_capability: 9.0
context_margin: 1.5GiB
