# @package _global_
# An ONNX file, on ONNX Runtime or OpenVINO: model.path=net.onnx
defaults:
  - /data@_global_.data: auto
  - _self_

model:
  loader: onnx
  path: ???

hardware:
  runtime: onnxruntime
