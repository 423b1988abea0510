# Ray, on this machine or at hydra.launcher.ray.init.address
defaults: [ray, _self_]

ray:
  init: { include_dashboard: false }
  remote: { num_cpus: 1 }
