# Slurm, with a job on a GPU of its own for each curve. Add hydra.launcher.partition=...
defaults: [slurm_cpu, _self_]

gres: gpu:${hardware.devices}
mem_gb: 32
