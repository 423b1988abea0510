# A Keras 3 model, on the torch back end: model.path=net.keras
defaults:
  - /data@_global_.data: auto
  - _self_

loader: keras
path: ???
