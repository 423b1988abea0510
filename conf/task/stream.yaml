# The input in chunks of task.chunk, with the state carried over
name: stream
