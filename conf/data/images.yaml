# Gaussian images: batch x data.channels x seq_len x seq_len
kind: images
