sample_rate: 16000
blank_index: 0
compute_features: !new:speechbrain.lobes.features.Fbank { n_mels: 40 }
CNN: !new:speechbrain.lobes.models.convolution.ConvolutionFrontEnd
  input_shape: (8, 10, 40)
  num_blocks: 2
  num_layers_per_block: 1
  out_channels: (4, 4)
  kernel_sizes: (3, 3)
  strides: (2, 2)
  residuals: (False, False)
Transformer: !new:speechbrain.lobes.models.transformer.TransformerASR.TransformerASR
  input_size: 40
  tgt_vocab: 20
  d_model: 16
  nhead: 2
  num_encoder_layers: 2
  num_decoder_layers: 0
  d_ffn: 16
  kernel_size: 7
  encoder_module: conformer
  attention_type: RelPosMHAXL
  normalize_before: true
  causal: false
emb: !new:speechbrain.nnet.embedding.Embedding { num_embeddings: 20, embedding_dim: 8 }
dec: !new:speechbrain.nnet.RNN.GRU { input_size: 8, hidden_size: 16 }
joint: !new:speechbrain.nnet.transducer.transducer_joint.Transducer_joint
out: !new:torch.nn.Linear [16, 20]
modules:
  normalize: !new:speechbrain.processing.features.InputNormalization
  CNN: !ref <CNN>
  enc: !new:speechbrain.lobes.models.transformer.TransformerASR.EncoderWrapper [!ref <Transformer>]
  proj_enc: !new:torch.nn.Linear [16, 16]
  emb: !ref <emb>
  dec: !ref <dec>
  joint: !ref <joint>
  out: !ref <out>
cost: !name:speechbrain.nnet.losses.transducer_loss { blank_index: 0 }
opt_class: !name:torch.optim.Adam
# The tests of CTC cut the file here.
greedy: !new:speechbrain.decoders.transducer.TransducerBeamSearcher
  { decode_network_lst: [!ref <emb>, !ref <dec>], tjoint: !ref <joint>, classifier_network: [!ref <out>], blank_id: 0, beam_size: 1 }
wide: !new:speechbrain.decoders.transducer.TransducerBeamSearcher
  { decode_network_lst: [!ref <emb>, !ref <dec>], tjoint: !ref <joint>, classifier_network: [!ref <out>], blank_id: 0, beam_size: 4 }
