"""Time windows and time zones, as people write them."""

import re
from functools import cache
from typing import Annotated
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from ..domain.dispatch.windows import DAYS, Day
from ..domain.text import near_miss
from .fields import Name, Request

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@cache
def _zones() -> dict[str, str]:
    # "localtime" is whatever one machine is set to.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone_name(name: str) -> str:
    zones = _zones()
    if found := zones.get(name.lower()):
        return found
    in_city = (zone for key, zone in sorted(zones.items()) if key.endswith("/" + name.lower().replace(" ", "_")))
    meant = next(in_city, None) or near_miss(name, zones.values())
    raise ValueError(
        f"{name} is not a time zone; " + (f"did you mean {meant}?" if meant else "use a name like Asia/Tokyo")
    )


def day_name(day: object) -> Day:
    spelled = day.strip().lower() if isinstance(day, str) else ""
    for short, full in zip(DAYS, _DAY_NAMES, strict=True):
        if len(spelled) >= 3 and full.startswith(spelled):
            return short
    raise ValueError("must be a day's name, such as mon; systems disagree on their numbers")


def _time_of_day(text: str) -> str:
    found = re.fullmatch(r"([0-9]{1,2}):([0-5][0-9])(:[0-5][0-9])?", text.strip())
    if not found or (int(found[1]), int(found[2]), found[3] or ":00") > (24, 0, ":00"):
        raise ValueError("must be a time of day, such as 09:00 or 22:30")
    return f"{int(found[1]) % 24:02}:{found[2]}{(found[3] or '').removesuffix(':00')}"


def _in_order(days: tuple[Day, ...]) -> tuple[Day, ...]:
    return tuple(day for day in DAYS if day in days)


TimeZone = Annotated[Name, AfterValidator(zone_name)]
TimeOfDay = Annotated[Name, AfterValidator(_time_of_day)]
Days = Annotated[
    tuple[Annotated[Day, BeforeValidator(day_name)], ...], Field(min_length=1, max_length=14), AfterValidator(_in_order)
]


class Window(Request):
    days: Days = DAYS
    start: TimeOfDay = "00:00"
    end: TimeOfDay = "00:00"
    timezone: TimeZone
