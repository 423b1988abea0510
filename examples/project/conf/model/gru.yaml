_target_: torch.nn.GRU
input_size: ${features}
hidden_size: 64
batch_first: true
