"""Named formulas from options and files, and Qlib's set Alpha158."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tapecast.errors import InputError, option
from tapecast.io.formats.text import as_utf8
from tapecast.market.extras.joins import is_reserved
from tapecast.outputs import protect

MAX_FORMULAS, MAX_BYTES = 500, 1_000_000

_BODY, _UPPER = "($close - $open)", "($high - Greater($open, $close))"
_LOWER, _SHIFT = "(Less($open, $close) - $low)", "(2 * $close - $high - $low)"
_CANDLE = {"KMID": _BODY, "KUP": _UPPER, "KLOW": _LOWER, "KSFT": _SHIFT}
_ROLLING = {
    "ROC": "Ref($close, {n}) / $close",
    "MA": "Mean($close, {n}) / $close",
    "STD": "Std($close, {n}) / $close",
    "BETA": "Slope($close, {n}) / $close",
    "RSQR": "Rsquare($close, {n})",
    "RESI": "Resi($close, {n}) / $close",
    "MAX": "Max($high, {n}) / $close",
    "MIN": "Min($low, {n}) / $close",
    "QTLU": "Quantile($close, {n}, 0.8) / $close",
    "QTLD": "Quantile($close, {n}, 0.2) / $close",
    "RANK": "Rank($close, {n})",
    "RSV": "($close - Min($low, {n})) / (Max($high, {n}) - Min($low, {n}) + 1e-12)",
    "IMAX": "IdxMax($high, {n}) / {n}",
    "IMIN": "IdxMin($low, {n}) / {n}",
    "IMXD": "IMAX{n} - IMIN{n}",
    "CORR": "Corr($close, Log($volume + 1), {n})",
    "CORD": "Corr($close / Ref($close, 1), Log($volume / Ref($volume, 1) + 1), {n})",
    "CNTP": "Mean($close > Ref($close, 1), {n})",
    "CNTN": "Mean($close < Ref($close, 1), {n})",
    "CNTD": "CNTP{n} - CNTN{n}",
    "SUMP": "Sum(Greater(Delta($close, 1), 0), {n}) / (Sum(Abs(Delta($close, 1)), {n}) + 1e-12)",
    "SUMN": "Sum(Greater(-Delta($close, 1), 0), {n}) / (Sum(Abs(Delta($close, 1)), {n}) + 1e-12)",
    "SUMD": "SUMP{n} - SUMN{n}",
    "VMA": "Mean($volume, {n}) / ($volume + 1e-12)",
    "VSTD": "Std($volume, {n}) / ($volume + 1e-12)",
    "WVMA": "Std(Abs($returns) * $volume, {n}) / (Mean(Abs($returns) * $volume, {n}) + 1e-12)",
    "VSUMP": "Sum(Greater(Delta($volume, 1), 0), {n}) / (Sum(Abs(Delta($volume, 1)), {n}) + 1e-12)",
    "VSUMN": "Sum(Greater(-Delta($volume, 1), 0), {n}) / (Sum(Abs(Delta($volume, 1)), {n}) + 1e-12)",
    "VSUMD": "VSUMP{n} - VSUMN{n}",
}
ALPHA158 = {
    "KLEN": "($high - $low) / $open",
    **{name: f"{part} / $open" for name, part in _CANDLE.items()},
    **{f"{name}2": f"{part} / ($high - $low + 1e-12)" for name, part in _CANDLE.items()},
    **{f"{field.upper()}0": f"${field} / $close" for field in ("open", "high", "low", "vwap")},
    **{f"{name}{n}": text.format(n=n) for n in (5, 10, 20, 30, 60) for name, text in _ROLLING.items()},
}


def named_formulas(lines: Any, sets: Any) -> dict[str, str]:
    """From `NAME=EXPR` lines, and from mappings, files and `alpha158`. Either may be one or a list."""
    pairs = [pair for source in _each(sets) for pair in _opened(source)]
    formulas: dict[str, str] = {}
    for name, text in (*pairs, *(_pair(line, option("--formula")) for line in _each(lines))):
        if not (isinstance(name, str) and name.isidentifier() and isinstance(text, str)) or is_reserved(name):
            raise InputError(
                f"A formula needs a text, and a name of letters, digits and _ that is no field. {name!r} "
                "will not do."
            )
        if formulas.setdefault(name, text) != text:
            raise InputError(f"Two formulas have the name {name}. Rename one.")
    if len(formulas) > MAX_FORMULAS:
        raise InputError(f"The limit is {MAX_FORMULAS} formulas, not {len(formulas):,}.")
    return formulas


def _each(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] if given else []


def _opened(source: Any) -> Iterator[tuple[str, str]]:
    if isinstance(source, Mapping) or str(source).lower() == "alpha158":
        yield from (source if isinstance(source, Mapping) else ALPHA158).items()
        return
    if not (path := Path(source)).is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{option('--formulas')} takes alpha158 or a file of up to 1 MB, and not {source}.")
    protect([path])
    text = as_utf8(str(path), path.read_bytes()).decode("utf-8-sig")
    for number, line in enumerate(text.splitlines(), 1):
        if line := line.partition("#")[0].strip():
            yield _pair(line, f"{path}, line {number}")


def _pair(line: str, where: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([^=()<>!]+)=(?!=)(.*)", line, re.DOTALL)):
        raise InputError(f"{where}: {line[:60]!r} is not NAME=EXPR, such as move=$close/Ref($close, 5).")
    return found[1].strip(), found[2].strip()
