# CUDA, held to about the capacity of this card: RTX 3090 or 4090
device: cuda
memory_limit: 23.5GiB
compute_capability: 8.6 # the lower of the two
