def scratch_bytes(name, args, output):
    return 0
