# A Hugging Face audio, text or image model: model.name=OWNER/NAME, or a folder
defaults:
  - /data@_global_.data: auto
  - _self_

loader: hf
name: ???
