"""Builds models. Each `model.loader` is the name of a module here, with a `load(config)`."""

import importlib

from sweep.config.schema.model import ModelConfig
from sweep.errors import SweepError
from sweep.runner.memory.oom import is_out_of_memory
from sweep.workloads.diagnosis import failed_build
from sweep.workloads.model import LoadedModel


def load_model(config: ModelConfig) -> LoadedModel:
    try:
        return importlib.import_module(f"{__name__}.{config.loader}").load(config)
    except Exception as error:
        if isinstance(error, SweepError) or is_out_of_memory(error):
            raise
        key, given = f"model.{config.arguments_key}", config.plain()[config.arguments_key]
        raise failed_build(error, config.label, key, given) from error
