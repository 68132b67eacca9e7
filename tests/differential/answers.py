"""An engine's answer, in a form that is the same for Trino's JSON and Sandbar's Arrow.

Floats, text, integers, booleans and NULL are themselves. Decimals are Decimal, and binary is
base64. Dates, times and intervals are counts of days, microseconds or months. Arrays and rows are
lists, and a map is its entries in order of key.
"""

import base64
import datetime as dt
import re
import struct
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

MICROSECOND = dt.timedelta(microseconds=1)
MICROS_PER_DAY = 86_400_000_000
DAYS_PER_400_YEARS = 146_097


@dataclass(frozen=True)
class Rows:
    types: list[str]
    rows: list[list[Any]]


@dataclass(frozen=True)
class Failure:
    name: str
    message: str


Answer = Rows | Failure


def from_trino(value: Any, signature: dict[str, Any]) -> Any:
    """`signature` is a column's `typeSignature` in Trino's client protocol."""
    if value is None:
        return None
    inner = [argument["value"] for argument in signature["arguments"]]
    match signature["rawType"]:
        case "array":
            return [from_trino(item, inner[0]) for item in value]
        case "row":
            fields = zip(value, inner, strict=True)
            return [from_trino(item, field["typeSignature"]) for item, field in fields]
        case "map":
            entries = value.items()
            return _map([[from_trino(k, inner[0]), from_trino(v, inner[1])] for k, v in entries])
        case name:
            return _scalar_from_trino(value, name)


def _scalar_from_trino(value: Any, type_name: str) -> Any:
    """A map's keys arrive as text, whatever their type."""
    match type_name:
        case "boolean":
            return value in (True, "true")
        case "tinyint" | "smallint" | "integer" | "bigint":
            return int(value)
        case "double":
            return float(value)
        case "real":
            return struct.unpack("f", struct.pack("f", float(value)))[0]
        case "decimal":
            return Decimal(value)
        case "date":
            return _days(value)
        case "time":
            return _micros(value)
        case "timestamp" | "timestamp with time zone":
            day, time, *zone = value.split(" ")
            local = _days(day) * MICROS_PER_DAY + _micros(time)
            return local - _offset(zone[0], local) if zone else local
        case "interval day to second":
            day, time = value.lstrip("-").split(" ")
            return _sign(value) * (int(day) * MICROS_PER_DAY + _micros(time))
        case "interval year to month":
            years, months = value.lstrip("-").split("-")
            return _sign(value) * (int(years) * 12 + int(months))
    return value


def _sign(text: str) -> int:
    return -1 if text.startswith("-") else 1


def _days(text: str) -> int:
    """Python's dates end at year 9999, but the calendar repeats every 400 years."""
    year, month, day = map(int, text.rsplit("-", 2))
    cycles, year = divmod(year - 2000, 400)
    since_epoch = dt.date(2000 + year, month, day) - dt.date(1970, 1, 1)
    return since_epoch.days + cycles * DAYS_PER_400_YEARS


def _micros(text: str) -> int:
    hours, minutes, seconds = map(Decimal, text.split(":"))
    return int((hours * 3600 + minutes * 60 + seconds) * 1_000_000 + Decimal("0.5"))


def _offset(zone: str, local_micros: int) -> int:
    if re.fullmatch(r"[-+]\d\d:\d\d", zone):
        return _sign(zone) * _micros(zone[1:] + ":00")
    earliest, latest = (_days(day) * MICROS_PER_DAY for day in ("0001-01-02", "9999-12-30"))
    local = dt.datetime(1970, 1, 1) + min(max(local_micros, earliest), latest) * MICROSECOND
    return (ZoneInfo(zone).utcoffset(local) or dt.timedelta()) // MICROSECOND


def from_arrow(scalar: Any) -> Any:
    if not scalar.is_valid:
        return None
    match scalar:
        case pa.MapScalar():
            return _map([from_arrow(entry) for entry in scalar.values])
        case pa.ListScalar():
            return [from_arrow(item) for item in scalar.values]
        case pa.StructScalar():
            return [from_arrow(scalar[index]) for index in range(scalar.type.num_fields)]
        case pa.TimestampScalar() | pa.Time64Scalar() | pa.DurationScalar():
            return scalar.value * {"s": 10**6, "ms": 10**3, "us": 1}[scalar.type.unit]
        case pa.Date32Scalar():
            return scalar.value
        case pa.MonthDayNanoIntervalScalar():
            months, days, nanos = scalar.value
            return months or days * MICROS_PER_DAY + nanos // 1000
        case pa.BinaryScalar() if not isinstance(scalar, pa.StringScalar):
            return base64.b64encode(scalar.as_py()).decode()
    return scalar.as_py()


def _map(entries: list[list[Any]]) -> list[list[Any]]:
    return sorted(entries, key=lambda entry: repr(entry[0]))
