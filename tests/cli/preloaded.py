"""What each process of `kills.py` would take a second to import and to set up. Nothing here runs Polars."""

import tapecast.experiments.daily.evening
import tapecast.models.torch.networks.crossflow
import tapecast.report  # noqa: F401
from tapecast.digests import code_digest
from tapecast.features.bar_inputs import BarInputs

code_digest()
BarInputs("market")  # loads a kernel, and with it Numba's own tables
