# Your own batches: data._target_=file.py:make, called as make(batch_size, seq_len, generator)
kind: python
_target_: ???
