# brq_summarymixing_paper with 24 layers and about 315 M parameters
defaults: [brq_summarymixing_paper, _self_]

overrides: { d_model: 848, num_encoder_layers: 24 }
