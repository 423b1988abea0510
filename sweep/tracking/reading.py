"""Reads results back from MLflow, from the result.json that each point's run has."""

import tempfile
from pathlib import Path
from typing import Any

from sweep.errors import SweepError, one_line
from sweep.results.collection import Results
from sweep.results.disk.reading import read_result
from sweep.tracking.entities import result_in_tags
from sweep.tracking.mirror import PARENT_TAG, ROLE_TAG, runs_tagged
from sweep.tracking.store import Store, quiet_mlflow


def results_of_run(store: Store, run_id: str) -> Results:
    """Those of a curve's run, or the one of a point's."""
    fix = "Check the run's id, and give the output_dir or tracking.uri that its sweep had."
    store.must_exist(fix)
    try:
        with quiet_mlflow(), tempfile.TemporaryDirectory() as folder:
            client = store.connect()
            run = client.get_run(run_id)
            runs = [run]
            if run.data.tags.get(ROLE_TAG) == "curve":
                children = runs_tagged(client, run.info.experiment_id, PARENT_TAG, run_id)
                runs = [child for child in children if child.info.status in ("FINISHED", "FAILED")]
            return Results(read_result(_fetched(client, run, Path(folder))) for run in runs)
    except Exception as error:
        raise SweepError(
            f"Cannot read run {run_id} at {store} ({one_line(error)}). {fix}"
        ) from None


def _fetched(client: Any, run: Any, folder: Path) -> Path:
    if (content := result_in_tags(run.data.tags)) is None:
        return Path(client.download_artifacts(run.info.run_id, "result.json", str(folder)))
    (folder / "result.json").write_bytes(content)
    return folder / "result.json"
