# The root config of a Hydra project that knows nothing of sweep
defaults:
  - model: gru
  - _self_

features: 80
