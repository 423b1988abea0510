"""The MLflow run that the user has open. It is theirs: this never starts one, nor ends one."""

import sys
import warnings
from typing import Any

from sweep.errors import one_line
from sweep.results.redact import redact


class ActiveRun:
    """After its first failure it warns, and logs no more: training matters more than we do."""

    def __init__(self) -> None:
        self._described: dict[str, object] = {}
        self._is_working = True

    def log(
        self, metrics: dict[str, float], step: int, model: dict[str, Any] | None, metered: bool
    ) -> None:
        mlflow = sys.modules.get("mlflow")  # If they have not imported it, they have no run.
        if not (self._is_working and mlflow and (run := mlflow.active_run())):
            return
        try:
            mlflow.log_metrics({f"sweep.{name}": value for name, value in metrics.items()}, step)
            if self._described.get(run.info.run_id, self) is not model:
                self._described[run.info.run_id] = model
                mlflow.set_tag("sweep.time_metered", str(metered).lower())
                if model:
                    counts = model["parameters"].items()
                    mlflow.log_metrics({f"sweep.parameters.{k}": v for k, v in counts}, step)
                    mlflow.log_dict(model, "sweep/model.json")
        except Exception as error:
            self._is_working = False
            cause = redact(one_line(error))
            warnings.warn(f"Cannot log to MLflow ({cause}). The CSV file goes on.", stacklevel=3)
