"""Walk-forward evaluation, the audit and the papers' studies, run as jobs."""
