"""The same Workload, traced on fake tensors: peak memory and FLOPs without running it."""
