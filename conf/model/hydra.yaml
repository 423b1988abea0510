# A node of your own Hydra config: --config-dir conf model.node=model
defaults:
  - /data@_global_.data: features
  - _self_

loader: hydra
