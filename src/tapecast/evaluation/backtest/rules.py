"""Fees and restrictions of a market."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from tapecast.errors import InputError
from tapecast.market.exchanges import instrument
from tapecast.market.market import Array


@dataclass(frozen=True)
class Rules:
    """Rates are fractions of the value traded."""

    name: str
    commission: float = 0.0  # on both sides
    minimum_commission: float = 0.0  # per fill
    sale_tax: tuple[tuple[date, float], ...] = ()  # each rate with its first day, oldest first
    lot: int = 1
    long_only: bool = False
    t_plus_one: bool = False  # shares cannot be sold on the day they were bought

    def __post_init__(self) -> None:
        if not (0 <= self.commission < 1 and self.minimum_commission >= 0 and self.lot >= 1):
            raise InputError("A commission must be from 0 to under 100%, and a lot at least 1 share.")

    def tax_rates(self, days: Array) -> Array:
        rates = np.zeros(len(days))
        for first_day, rate in self.sale_tax:
            rates[days >= np.datetime64(first_day)] = rate
        return rates

    def fee(self, value: Any, tax_rate: Any = 0.0) -> Any:
        """Commission and tax on a fill, or an array of them, to the nearest cent."""
        exact = np.maximum(value * self.commission, self.minimum_commission) + value * tax_rate
        return np.floor(100 * exact + 0.5 + 1e-7) / 100  # the nudge rounds an inexact half cent up

    def describe_fees(self, days: Array) -> str:
        if not (self.commission or self.minimum_commission or self.sale_tax):
            return "No fees or taxes are charged."
        text = f"Commission is {1e4 * self.commission:g} bp a side"
        if self.minimum_commission:
            text += f", at least {self.minimum_commission:g} a fill"
        if self.sale_tax:
            rates = dict.fromkeys(self.tax_rates(days).tolist())
            text += "; sales are taxed at " + ", then ".join(f"{1e4 * rate:g} bp" for rate in rates)
        return text + "."


RULES = {
    "a-share": Rules(
        "a-share",
        commission=2.5e-4,
        minimum_commission=5.0,
        sale_tax=((date.min, 1e-3), (date(2023, 8, 28), 5e-4)),
        lot=100,
        long_only=True,
        t_plus_one=True,
    ),
    "us": Rules("us", commission=1e-4, sale_tax=((date.min, 27.8e-6),)),
    "none": Rules("unrestricted"),
}


def choose_rules(name: str | None, symbols: Sequence[str]) -> Rules:
    """The named set; without a name, that of the exchange which every symbol shows, or else none."""
    if name is None:
        shown = [found for found in map(instrument, symbols) if not found.guessed]
        names = {found.exchange.rules if found.exchange else "none" for found in shown}
        return RULES.get(names.pop() if len(names) == 1 else "none", RULES["none"])
    if name not in RULES:
        raise InputError(f"There are no rules named {name!r}. Choose from {', '.join(RULES)}.")
    return RULES[name]
