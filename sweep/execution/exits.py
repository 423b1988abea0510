"""Why a worker died, as far as there is evidence."""

import os
import signal

from sweep.results.result import Result


def cause_of_death(code: int, oom_killer_ran: bool) -> Result:
    if code == -9 and oom_killer_ran:
        return Result(
            status="oom", cause="kernel_kill", reason="The kernel killed the worker to free memory."
        )
    if code < 0:
        reason = f"The worker was killed by signal {-code} ({signal.strsignal(-code)})."
        return Result(status="error", cause="signal", reason=reason)
    reason = f"The worker exited with code {code} before it had a result."
    return Result(status="error", cause="exit", reason=reason)


def is_slurms_doing(code: int) -> bool:
    """Slurm signals every process of a job that it pre-empts, cancels or finds past its time."""
    names = ("SIGTERM", "SIGUSR1", "SIGUSR2")
    return "SLURM_JOB_ID" in os.environ and -code in (getattr(signal, name) for name in names)
