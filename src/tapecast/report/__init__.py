"""A run as one HTML page that opens offline."""

from tapecast.presentation import Chart, Section, Table
from tapecast.report.page import figures, write_report

__all__ = ["Chart", "Section", "Table", "figures", "write_report"]
