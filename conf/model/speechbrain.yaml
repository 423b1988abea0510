# The encoder of your SpeechBrain recipe: model.recipe=hparams/train.yaml
defaults:
  - /data@_global_.data: waveform
  - _self_

loader: speechbrain
recipe: ???
