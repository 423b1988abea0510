"""`model=hydra`: a node of the user's own Hydra config."""

from pathlib import Path

from torch import nn

from sweep.config.project import instantiate
from sweep.config.schema.model import HydraNode
from sweep.errors import SweepError
from sweep.workloads.loaders.torch import TorchModule
from sweep.workloads.model import LoadedModel
from sweep.workloads.sources.user_code import importable, locate


def load(config: HydraNode) -> LoadedModel:
    # A project's code is usually beside its folder of configs.
    with importable([Path(config.config).resolve().parent.parent, Path.cwd()]):
        locate(config.target, f"{config.config}, {config.node}._target_")
        module = instantiate(config.target, config.args)
    if not isinstance(module, nn.Module):
        raise SweepError(
            f"model.node={config.node} made a {type(module).__name__}. Name a module's node."
        )
    return TorchModule(module, None)
