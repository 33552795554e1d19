"""Lists of names, as users give them and as messages show them."""

from collections.abc import Sequence

Names = str | Sequence[str] | None


def name_list(given: Names) -> list[str]:
    """Text may hold several names with commas. A tuple is a market's or a model's own, and stays as it is."""
    if isinstance(given, tuple):
        return list(given)
    texts = [given] if isinstance(given, str) else [] if given is None else given
    return list(dict.fromkeys(name.strip() for text in texts for name in text.split(",") if name.strip()))


def listed(names: Sequence[object], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
