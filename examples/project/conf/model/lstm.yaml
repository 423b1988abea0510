_target_: torch.nn.LSTM
input_size: ${features}
hidden_size: 64
batch_first: true
