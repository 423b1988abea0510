"""Says what to do about another library's error, for the few that are known."""

import linecache
import re
import traceback
from types import FrameType

import torch
from torch import nn

from sweep.config.schema.point import Point
from sweep.errors import SweepError, UnsupportedError
from sweep.machine.dependencies import check_dependencies
from sweep.workloads.sources.blame import located


def failed_build(error: Exception, label: str, key: str, given: object) -> SweepError:
    """`given` is the value of `key`, which is blamed only if the error is of the kind."""
    check_dependencies()
    said = f"Cannot build {label}: {located(error)}."
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    words = str(error) + " ".join(_names_in(frame) for frame in frames[-2:])
    names = [name for name in given if name in words] if isinstance(given, dict) else []
    if names:
        return SweepError(f"{said} Check {' and '.join(f'{key}.{name}' for name in names)}.")
    if key == "model.overrides":
        version = "It may have been written for another version of SpeechBrain, or for a fork."
        return SweepError(f"{said} Check the recipe's settings there. {version}")
    return SweepError(f"{said} Check what that code needs{f', and {key}' if given else ''}.")


def _names_in(frame: FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def known_cause(
    error: BaseException, point: Point, precision: str | None
) -> UnsupportedError | None:
    is_plain_half = point.model.dtype != "fp32" and point.hardware.precision in ("auto", "fp32")
    if is_plain_half and isinstance(error, RuntimeError) and re.search("BFloat16|Half", str(error)):
        return UnsupportedError(
            f"This model does not run on half weights alone: {located(error)}. "
            "Add autocast, with hardware.precision=bf16 or fp16."
        )
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if not isinstance(owner := frame.f_locals.get("self"), nn.Module):
            continue
        if isinstance(owner, nn.RNNBase) and precision and not _runs(owner, precision):
            return UnsupportedError(
                f"This CPU cannot run an {owner.mode} in {precision}. Use hardware.precision=fp32."
            )
        if cause := _past_its_positions(owner, frame, point):
            return cause
    return None


def _runs(layer: nn.RNNBase, precision: str) -> bool:
    """Whether even the smallest of its kind does, under autocast."""
    if precision == "fp32" or layer.mode != "LSTM" or not next(layer.parameters()).is_cpu:
        return True
    try:
        with torch.autocast("cpu", torch.bfloat16 if precision == "bf16" else torch.float16):
            nn.LSTM(4, 4)(torch.ones(2, 1, 4))
    except RuntimeError:
        return False
    return True


def _past_its_positions(owner: object, frame: FrameType, point: Point) -> UnsupportedError | None:
    """SpeechBrain's table of absolute positions ends at `max_length`."""
    table, source = getattr(owner, "positional_encoding", None), frame.f_locals.get("src")
    if type(table).__name__ != "PositionalEncoding" or not isinstance(source, torch.Tensor):
        return None
    most, frames = getattr(table, "max_len", None), source.shape[1]
    if not (most and point.seq_len and frames > most):
        return None
    return UnsupportedError(
        f"seq_len={point.seq_len} gives {frames} frames, and the Transformer has positions for "
        f"max_length={most}. Use a seq_len under about {point.seq_len * most / frames:.3g}, or "
        "raise its max_length."
    )
