# Ray, with a GPU of its own for each curve
defaults: [ray_cpu, _self_]

ray:
  remote: { num_gpus: "${hardware.devices}" }
