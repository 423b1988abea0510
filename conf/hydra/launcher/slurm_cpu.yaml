# Slurm, with a job on 4 CPUs for each curve
defaults: [submitit_slurm, _self_]

cpus_per_task: 4
mem_gb: 16
timeout_min: 240
max_num_timeout: 3 # A job that meets its time limit is queued again, and runs what is missing.
