"""Where a result came from, as far as that can be told without torch."""

import os
import platform
import subprocess
from datetime import datetime, timezone
from importlib import metadata
from typing import Any

_PACKAGES = [
    "sweep",
    "torch",
    "torchaudio",
    "speechbrain",
    "hyperpyyaml",
    "hydra-core",
    "mlflow",
    "numpy",
    "transformers",
    "opacus",
    "mamba-ssm",
    "keras",
]


# These change what the allocator or a library holds, or which kernels run.
VARIABLES = (
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLASLT_WORKSPACE_SIZE",
    "CUDNN_CONV_WSCAP_DBG",
    "NVIDIA_TF32_OVERRIDE",
    "ONEDNN_MAX_CPU_ISA",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "ATEN_CPU_CAPABILITY",
)


def provenance() -> dict[str, Any]:
    variables = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    return {
        **({"variables": variables} if variables else {}),
        "started": timestamp(),
        "host": platform.node(),
        "platform": platform.platform(),
        "versions": {"python": platform.python_version(), **_versions()},
        **_git(),
    }


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return versions


def _git() -> dict[str, Any]:
    """The commit of the working directory, which is where the user's model lives."""
    status = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        lines = subprocess.run(
            status, capture_output=True, text=True, errors="replace", timeout=5, check=True
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return {}
    commit = lines[0].removeprefix("# branch.oid ")
    if commit == "(initial)":
        return {}
    return {"git_commit": commit, "git_dirty": any(not line.startswith("#") for line in lines)}
