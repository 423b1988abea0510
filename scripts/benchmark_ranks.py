"""Sets each rank's predicted peak against a real run of two ranks on gloo. Target: 3%.

python scripts/benchmark_ranks.py [key=value ...]
"""

import sys
import tempfile

import sweep

HUB = "model=hf model.args.num_hidden_layers=4 model.name"
LINES = [
    "model=brq seq_len=2",
    "model=brq_tiny seq_len=10 batch_size=4 task=backward,train",
    "model=brq_tiny seq_len=5 task.checkpointing=true task.accumulation=2",
    "model=wav2vec2 seq_len=2",
    f"{HUB}=distilbert/distilgpt2 seq_len=64",
    f"{HUB}=google-bert/bert-base-uncased seq_len=128 batch_size=2",
    "model=torch model._target_=timm.create_model model.args.model_name=vit_small_patch16_224 "
    "data=images seq_len=224",
]
SHARED = "task=train hardware=cpu hardware.devices=2 hardware.sharding=none,fsdp tracking=none"
TARGET = 0.03


def main() -> int:
    errors = []
    for line in LINES:
        with tempfile.TemporaryDirectory() as folder:
            quick = ["hardware.precision=fp32", "warmup=1", "repeats=1", f"output_dir={folder}"]
            words = [*SHARED.split(), *quick, *line.split(), *sys.argv[1:]]
            for ours, real in zip(sweep.predict(words), sweep.run(words), strict=True):
                if not (ours.peak_bytes and real.rank_peak_memory_bytes):
                    print(f"{real.curve.name}: {ours.reason or real.reason}")
                    return 1
                ranks = [ours.peak_bytes / n - 1 for n in real.rank_peak_memory_bytes.values()]
                errors += ranks
                shown = ", ".join(f"{each:+.2%}" for each in ranks)
                print(f"{real.curve.name}: {real.peak_bytes / 2**20:.1f} MiB, {shown}", flush=True)
    return int(max(map(abs, errors)) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
