"""Move rows to the time from which they were known, on the stream's clock, as `market.timing` does."""

from datetime import UTC, datetime, timedelta
from typing import ClassVar

import numpy as np

from tapecast.errors import InputError, option
from tapecast.live.rows import Rows, microseconds, step_of
from tapecast.market.market import DAY_MS, MINUTE_MS, Clock, Kind, Market, Zones
from tapecast.market.time.timing import Timing
from tapecast.market.time.zones import followed, tzinfo_of, zone_of

_MINUTE, _HOUR = timedelta(minutes=1), timedelta(hours=1)


class LiveTimes:
    """Nothing changes until `accept` says that the rows moved were taken."""

    stream_state: ClassVar = {
        "zones": "zones",
        "timezone": "_timezone",
        "stamps": "_stamps",
        "last_ms": "_last_ms",
        "latest": "_latest",
    }

    def __init__(self, kind: Kind, clock: Clock, timing: Timing) -> None:
        timing.check_kind(kind)
        self._kind, self._clock, self.zones = kind, clock, Zones()
        self.set_timing(timing)
        self._last_ms: int | None = None  # the instant of the latest row
        self._latest: dict[str, datetime] = {}  # in UTC, of the symbols that `--timezone` places
        self._next: tuple[Zones, int | None, dict[str, datetime]] | None = None

    def set_timing(self, timing: Timing) -> None:
        self._timezone, self._stamps = timing.timezone, timing.stamps

    def resume(self, history: Market) -> None:
        self.zones = history.zones
        if self.zones.offsets:
            self._last_ms = int(history.times[-1].astype(np.int64)) - self.zones.offsets[-1][1] * MINUTE_MS

    def moved(self, rows: Rows) -> Rows:
        self._next = None
        if not (rows.written.tzinfo or self._timezone or self._stamps):
            return rows
        time, *others = {self.time_of(rows.written, symbol) for symbol in rows.symbols}
        if others:
            raise InputError(
                f"{option('--stamps')} or {option('--timezone')} puts these symbols at different times. Push "
                "them apart."
            )
        if time == rows.time:
            return rows
        step = step_of(time, self._kind, self._clock)
        named_day = rows.day if rows.day > rows.step // DAY_MS else step // DAY_MS
        return rows._replace(time=time, step=step, day=named_day)

    def time_of(self, moment: datetime, symbol: str = "") -> int:
        """Microseconds since 1970."""
        zone = self._timezone.get(symbol) if self._timezone else None
        if self._clock.daily:
            return microseconds(self._on_local_date(moment, symbol, zone))
        latest = self._next[2] if self._next else {}
        if zone:
            moment = self._localized(moment, symbol, zone)
            latest[symbol] = moment.astimezone(UTC)
        time = microseconds(moment)
        if (offset := moment.utcoffset()) is not None:
            minutes = offset // _MINUTE
            instant_ms = time // 1000 - minutes * MINUTE_MS
            self._next = followed(self.zones, instant_ms, minutes, self._last_ms), instant_ms, latest
            time += (self._next[0].offsets[-1][1] - minutes) * MINUTE_MS * 1000
        if self._stamps and self._stamps.get(symbol) == "start":
            time += self._clock.step_ms * 1000
        return time

    def accept(self) -> None:
        if self._next:
            self.zones, self._last_ms, latest = self._next
            self._latest |= latest

    def _on_local_date(self, moment: datetime, symbol: str, zone: str | None) -> datetime:
        if moment.utcoffset() != timedelta(0):
            return moment
        if not (zone := zone or self.zones.symbols.get(symbol) or zone_of(symbol)):
            return moment
        local = moment.astimezone(tzinfo_of(zone)) + _HOUR * (zone[0] == "+")  # an offset may be winter's
        return max(moment.replace(tzinfo=None), local.replace(tzinfo=None))

    def _localized(self, moment: datetime, symbol: str, zone: str) -> datetime:
        if moment.tzinfo:
            return moment.astimezone(tzinfo_of(zone))
        first, second = (moment.replace(tzinfo=tzinfo_of(zone), fold=fold) for fold in (0, 1))
        instant, before = first.astimezone(UTC), self._latest.get(symbol)
        if second.astimezone(UTC) < instant:
            raise InputError(f"Clocks in {zone} skipped {moment}. Check {option('--timezone')}.")
        # Autumn repeats an hour. A symbol's rows are in its second pass once their times have gone back.
        went_back = before is not None and (instant <= before if self._kind == "bars" else instant < before)
        return second if went_back else first
