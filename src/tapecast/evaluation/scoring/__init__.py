"""From a run's tables to its scores, their tests and the verdict."""
