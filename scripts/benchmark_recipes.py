"""Sets `model=brain` against recipes' own scripts, and its predictions against its measurements.

    python scripts/benchmark_recipes.py PATH/TO/speechbrain [REGEX]

Each script runs on SpeechBrain's sample data, with the flags of SpeechBrain's own tests and a meter
around `fit_batch`. sweep then gets the same flags, and the shapes of that batch. Random changes of
speed and of chunk size are pinned on both sides, since each draws them from its own seed.
Targets: 2% for the measured peak, and 3% or a refusal for the predicted one.
"""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import sweep

RECIPES = {
    "attention ASR": "LibriSpeech/ASR/transformer/hparams/conformer_small.yaml",
    "CTC ASR": "LibriSpeech/ASR/CTC/hparams/branchformer_large.yaml",
    "transducer": "LibriSpeech/ASR/transducer/hparams/conformer_transducer.yaml",
    "separation": "WSJ0Mix/separation/hparams/convtasnet.yaml",
    "enhancement": "Voicebank/enhance/spectral_mask/hparams/train.yaml",
    "speaker": "VoxCeleb/SpeakerRec/hparams/train_ecapa_tdnn.yaml",
    "language model": "Switchboard/LM/hparams/transformer.yaml",
    "TTS": "LJSpeech/TTS/tacotron2/hparams/train.yaml",
    "vocoder": "LJSpeech/TTS/vocoder/hifigan/hparams/train.yaml",
    "self-supervised": "LibriSpeech/self-supervised-learning/BEST-RQ/hparams/BEST-RQ.yaml",
}
PINNED = {
    "precision": "fp32",
    "speed_changes": "[100]",
    "streaming": "False",
    "encoder_layerdrop": "0.0",
    "num_workers": "0",
}
SPEEDS = "speed_perturb"
# For the script alone, which cannot download its corpora here.
OWN_CORPORA = {
    "add_noise": "{csv_file: null}",
    "add_reverb": "{csv_file: tests/samples/annotation/RIRs.csv, "
    "replacements: {rir_folder: tests/samples/RIRs}}",
}


def flags_of(checkout: Path, recipe: str) -> tuple[str, dict[str, str]]:
    tables = sorted(checkout.glob("tests/recipes/*.csv"))
    rows = (row for table in tables for row in csv.DictReader(table.read_text().splitlines()))
    row = next(row for row in rows if row.get("Hparam_file", "").strip() == recipe)
    words = " ".join(shlex.split(row["test_debug_flags"]))
    flags = dict(re.findall(r"--(\w+)[= ](\S+)", words))
    return row["Script_file"].strip(), flags


def shape_overrides(own: dict[str, Any]) -> list[str]:
    """Those that make sweep's batch as large as the real one."""
    shapes, rate = own["shapes"], own["sample_rate"]
    tokens = next((s[0][1] for n, s in shapes.items() if n == "tokens"), None)
    if "4" in shapes:  # Tacotron's: text, its lengths, spectrograms, and so on
        (items, text), frames = shapes["0"][0], shapes["2"][0][2]
        seconds = frames * 256 / rate
        return [
            f"batch_size={items}",
            f"seq_len={seconds}",
            f"data.tokens_per_second={text / seconds}",
        ]
    audio = next((s for n, s in shapes.items() if n.endswith("sig") or n == "0"), None)
    if audio is None:
        items, length = next(s[0] for n, s in shapes.items() if n.endswith("_bos"))
        return [f"batch_size={items}", f"seq_len={length}"]
    seconds = audio[0][-1] / rate
    found = [f"batch_size={audio[0][0]}", f"seq_len={seconds}"]
    # In a tuple, the relative lengths follow the audio.
    found += [f"data.shortest={min((audio if audio[1:] else shapes['1'])[1])}"]
    found += [f"data.fields.mel={shapes['mel'][0]}"] if "mel" in shapes else []
    return found + ([f"data.tokens_per_second={tokens / seconds}"] if tokens else [])


def compare(
    checkout: Path, recipe: str, folder: Path
) -> tuple[int, sweep.Result, sweep.Result | str]:
    script, flags = flags_of(checkout, recipe)
    keys = set(re.findall(r"^(\w+):", (checkout / recipe).read_text(), re.MULTILINE))
    flags |= {key: value for key, value in PINNED.items() if key in keys}
    command = [sys.executable, Path(__file__).resolve().parent / "recipes/own_script.py"]
    command += [
        folder / "own.json",
        script,
        recipe,
        "--device=cpu",
        f"--output_folder={folder}/own",
    ]
    command += [f"--{key}={value}" for key, value in flags.items()]
    command += [f"--{key}={value}" for key, value in OWN_CORPORA.items() if key in keys]
    command += [f"--{SPEEDS}={{speeds: [100]}}"] if SPEEDS in keys else []
    done = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    if not (folder / "own.json").exists():
        raise sweep.SweepError(
            f"Its own script failed: {done.returncode} {done.stderr[-600:]}{done.stdout[-900:]}"
        )
    own = json.loads((folder / "own.json").read_text())
    line = ["model=brain", f"model.recipe={checkout / recipe}", "task=train", "hardware=cpu"]
    line += [
        "tracking=none",
        "warmup=1",
        "repeats=1",
        f"output_dir={folder}",
        *shape_overrides(own),
    ]
    line += [
        f"model.overrides.{k}={v}" for k, v in flags.items() if k in keys and "tests/" not in v
    ]
    line += [f"model.overrides.{SPEEDS}.speeds=[100]"] if SPEEDS in keys else []
    (measured,) = sweep.run(line)
    try:
        (predicted,) = sweep.predict(line)
    except sweep.SweepError as error:
        return own["peak"], measured, str(error)
    return own["peak"], measured, predicted.reason or predicted


def main(checkout: str, only: str = "") -> int:
    missed = 0
    for kind, name in RECIPES.items():
        if not re.search(only, f"{kind} {name}"):
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                own, ours, predicted = compare(
                    Path(checkout).resolve(), f"recipes/{name}", Path(folder)
                )
                if not (peak := ours.peak_bytes):
                    raise sweep.SweepError(ours.reason)
            except sweep.SweepError as error:
                print(f"{kind}: FAILED. {error}", flush=True)
                missed += 1
                continue
        said = f"refused ({predicted})"
        if not isinstance(predicted, str):
            said = f"{(predicted.peak_bytes or 0) / peak - 1:+.2%}"
            missed += abs((predicted.peak_bytes or 0) / peak - 1) > 0.03
        elif "Cannot predict" not in predicted and "trace cannot" not in predicted:
            missed += 1
        missed += abs(peak / own - 1) > 0.02
        found = f"own script {own / 2**20:,.1f} MiB, ours {peak / own - 1:+.2%}"
        print(f"{kind}: {found}, predicted {said}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    os.environ.setdefault("PYTHONDONTWRITEBYTECODE", "1")
    sys.exit(main(*sys.argv[1:]))
