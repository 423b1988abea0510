# An overlay on brq.yaml that swaps self-attention for the SummaryMixing of Whetten et al.

local_size: 512
summary_hidden_size: 1024

mixer: !name:sweep.models.paper_summarymixing.PaperSummaryMixing
  width: !ref <d_model>
  local_size: !ref <local_size>
  summary_hidden_size: !ref <summary_hidden_size>

wrapper: !new:speechbrain.lobes.models.transformer.TransformerASR.EncoderWrapper
  transformer: !apply:sweep.models.mixing.swap_mixers
    transformer: !ref <Transformer>
    mixer: !ref <mixer>
