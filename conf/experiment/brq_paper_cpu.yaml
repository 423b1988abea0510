# @package _global_
# A cut of brq_paper for two cores: four lengths, batch 1, fewer passes
defaults:
  - override /hardware: cpu
  - _self_

batch_size: 1
warmup: 3
repeats: 3

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: brq,brq_hypermixing,brq_fastformer,brq_summarymixing_paper,brq_mamba
      seq_len: 10,20,40,80
