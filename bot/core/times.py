"""When a schedule fires.

A time of day that the clocks skip fires as they jump, and one that they repeat fires once, as in Debian's cron.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CRON_FORM = 'five fields (minute, hour, day, month, weekday), such as "0 9 * * MON-FRI"'
_LONGEST_CRON = 200


@dataclass(frozen=True, slots=True)
class Timing:
    """Its fields are as the `checked_` functions return them."""

    cron: str = ""
    at: str = ""  # in place of `cron`, for a single time
    timezone: str = "UTC"

    def after(self, moment: float) -> Iterator[float]:
        zone = ZoneInfo(self.timezone)
        if self.at:
            once = datetime.fromisoformat(self.at)
            times: Iterator[datetime] = iter([once if once.tzinfo else once.replace(tzinfo=zone)])
        else:
            times = _matches(self.cron, datetime.fromtimestamp(moment, zone))
        for time in times:
            # In a repeated hour, the library's next time may be that hour's first round, which is past.
            if time.timestamp() > moment:
                moment = time.timestamp()
                yield moment

    def next_after(self, moment: float) -> float | None:
        return next(self.after(moment), None)

    def show(self, moment: float) -> str:
        return f"{datetime.fromtimestamp(moment, ZoneInfo(self.timezone)):%a %Y-%m-%d %H:%M %Z}"

    def __str__(self) -> str:
        return f"{self.cron or 'once'}, {self.timezone}"


def _matches(cron: str, after: datetime) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError

    try:
        return CronSim(cron, after)
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; expected {_CRON_FORM}") from None


def checked_cron(text: str) -> str:
    """Like the two below, it raises `ValueError` with what was expected."""
    cron = " ".join(_NICKNAMES.get(text.strip().lower(), text).replace("?", "*").split())
    if not cron:
        return ""
    if len(cron.split()) != 5 or len(cron) > _LONGEST_CRON:
        raise ValueError(f"expected {_CRON_FORM}")
    if next(_matches(cron, datetime(2000, 1, 1)), None) is None:
        raise ValueError("expected a day that exists")
    return cron


def checked_moment(given: object) -> str:
    """TOML gives a date and time without quotes as a `datetime`."""
    text = str(given).strip().upper()
    if not text:
        return ""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or ":" not in text or not 2000 <= moment.year < 3000:
        raise ValueError('expected a date and a time, such as "2030-01-31 09:00"')
    return moment.isoformat()


def checked_zone(text: str) -> str:
    name = text.strip().replace(" ", "_")
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        in_other_case = [known for known in available_timezones() if known.lower() == name.lower()]
    if not in_other_case:
        raise ValueError("expected a time zone's name, such as Europe/Berlin or UTC")
    return in_other_case[0]
