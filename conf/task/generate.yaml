# The model's own decoding, of task.new_tokens with task.beams
name: generate
