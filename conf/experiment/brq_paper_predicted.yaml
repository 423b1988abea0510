# @package _global_
# The paper's full grid, base and large, for `sweep predict` on any machine
defaults: [brq_paper, _self_]

hydra:
  sweeper:
    params:
      model: brq,brq_hypermixing,brq_fastformer,brq_summarymixing_paper,brq_mamba,brq_large,brq_hypermixing_large,brq_fastformer_large,brq_summarymixing_paper_large,brq_mamba_large
