# CUDA, held to about the capacity of this card: L40S
device: cuda
memory_limit: 44GiB
compute_capability: 8.9
context_margin: 1.5GiB
