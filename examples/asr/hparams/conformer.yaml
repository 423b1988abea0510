# A small Conformer with CTC and an attention decoder, laid out as SpeechBrain's recipes are.
#   python train.py hparams/conformer.yaml --data_folder=...

seed: 1
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]
data_folder: !PLACEHOLDER
output_folder: !ref results/conformer/<seed>
save_folder: !ref <output_folder>/save
train_csv: !ref <data_folder>/train.csv
noise_csv: !ref <data_folder>/noise.csv

number_of_epochs: 10
grad_accumulation_factor: 1
precision: fp32
ctc_weight: 0.3
augment_warmup: 5000 # updates
freeze_front_end: false
train_dataloader_opts: { batch_size: 8 }

sample_rate: 16000
n_mels: 40
d_model: 32
output_neurons: 50
blank_index: 0
bos_index: 1
eos_index: 2

compute_features: !new:speechbrain.lobes.features.Fbank
  sample_rate: !ref <sample_rate>
  n_mels: !ref <n_mels>

add_noise: !new:speechbrain.augment.time_domain.AddNoise
  csv_file: !ref <noise_csv>
  snr_high: 15

wav_augment: !new:speechbrain.augment.augmenter.Augmenter
  concat_original: true
  augment_prob: 0.5
  augmentations: [!ref <add_noise>]

CNN: !new:speechbrain.lobes.models.convolution.ConvolutionFrontEnd
  input_shape: (8, 10, 40)
  num_blocks: 2
  num_layers_per_block: 1
  out_channels: (8, 8)
  kernel_sizes: (3, 3)
  strides: (2, 2)
  residuals: (False, False)

Transformer: !new:speechbrain.lobes.models.transformer.TransformerASR.TransformerASR
  input_size: 80
  tgt_vocab: !ref <output_neurons>
  d_model: !ref <d_model>
  nhead: 2
  num_encoder_layers: 2
  num_decoder_layers: 1
  d_ffn: 64
  encoder_module: conformer
  attention_type: RelPosMHAXL
  normalize_before: true
  causal: false

ctc_lin: !new:speechbrain.nnet.linear.Linear
  input_size: !ref <d_model>
  n_neurons: !ref <output_neurons>

seq_lin: !new:speechbrain.nnet.linear.Linear
  input_size: !ref <d_model>
  n_neurons: !ref <output_neurons>

modules:
  CNN: !ref <CNN>
  Transformer: !ref <Transformer>
  ctc_lin: !ref <ctc_lin>
  seq_lin: !ref <seq_lin>

test_search: !new:speechbrain.decoders.S2STransformerBeamSearcher
  modules: [!ref <Transformer>, !ref <seq_lin>]
  bos_index: !ref <bos_index>
  eos_index: !ref <eos_index>
  min_decode_ratio: 0.0
  max_decode_ratio: 1.0
  beam_size: 4

ctc_cost: !name:speechbrain.nnet.losses.ctc_loss
  blank_index: !ref <blank_index>

opt_class: !name:torch.optim.Adam
  lr: 0.001

epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
  limit: !ref <number_of_epochs>

checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
  checkpoints_dir: !ref <save_folder>
  recoverables: { Transformer: !ref <Transformer> }
