# @package _global_
# Whetten et al.'s protocol: five mixers, 10 to 80 s, batch 6, fp16 on CUDA
defaults:
  - override /hardware: cuda
  - _self_

hardware:
  precision: fp16
batch_size: 6
warmup: 10
repeats: 10

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: brq,brq_hypermixing,brq_fastformer,brq_summarymixing_paper,brq_mamba
      seq_len: range(10,90,10)
