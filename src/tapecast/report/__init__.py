"""A run as one HTML page that opens offline."""

from tapecast.report.page import figures, write_report
from tapecast.report.parts import Chart, Section, Table

__all__ = ["Chart", "Section", "Table", "figures", "write_report"]
