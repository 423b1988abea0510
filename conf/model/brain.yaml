# Your SpeechBrain recipe's own training step: model.recipe=hparams/train.yaml
defaults:
  - /data@_global_.data: auto
  - _self_

loader: brain
recipe: ???
