# BEST-RQ with SummaryMixing in the shape and width of Whetten et al.
defaults: [brq, _self_]

overlay: builtin:brq_paper_summarymixing
overrides:
  attention_type: regularMHA # for its absolute positions; the attention itself is replaced
  d_model: 536
