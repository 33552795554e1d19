"""Independent tasks on all cores, with the results that one core would give."""

from tapecast.parallel.pool import check_jobs, completed, cores, expect, results

__all__ = ["check_jobs", "completed", "cores", "expect", "results"]
