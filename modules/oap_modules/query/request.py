"""One request's view of the data."""

import datetime as dt
import re
from collections.abc import Callable
from functools import cached_property
from time import monotonic

from oap.errors import OapError
from oap.l2.reader import Reader, Snapshot
from oap.metrics.catalog import Catalog
from oap.model.time import Period, Step
from oap.services.query import Context, Input, Resolver
from oap_modules.query import limits

SPELLINGS = {
    Step.DAY: "yyyy-MM-dd",
    Step.HOUR: "yyyy-MM-dd HH",
    Step.MINUTE: "yyyy-MM-dd HHmm",
    Step.SECOND: "yyyy-MM-dd HHmmss",
}
_TRUST_SECONDS = 0.25
"""A page's queries come together, and each would else ask the store whether anything is new."""
_EPOCH_MS = re.compile(r"\d{13}", re.ASCII)
_MOMENT = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?: (\d\d)(\d\d)?(\d\d)?)?", re.ASCII)


class Fields(dict[str, Resolver]):
    """Resolvers by root field. An instance is the decorator that adds one."""

    def __call__(self, *names: str) -> Callable[[Resolver], Resolver]:
        def add(resolver: Resolver) -> Resolver:
            self.update(dict.fromkeys(names, resolver))
            return resolver

        return add


class Request(Context):
    def __init__(self, reader: Reader, catalog: Catalog, seconds: float) -> None:
        self.reader, self.catalog, self._seconds = reader, catalog, seconds
        self.deadline = monotonic() + seconds
        self.warnings: list[str] = []

    @cached_property
    def snapshot(self) -> Snapshot:
        most = min(limits.STATE_BYTES, self.reader.store.budget.query)
        return self.reader.snapshot(self.deadline, most, _TRUST_SECONDS)

    def check_time(self) -> None:
        if monotonic() > self.deadline:
            raise OapError(f"the request took more than {self._seconds:g} seconds; ask for less at once")

    def period(self, duration: Input) -> Period:
        step = Step[duration["step"]]
        start, end = min(self._moments(duration["start"], step)), max(self._moments(duration["end"], step))
        # A range takes in both readings of a time that the clock shows twice, but one point stays one.
        end = start if duration["start"] == duration["end"] else end
        if end < start:
            raise OapError(f"the duration ends ({duration['end']}) before it starts ({duration['start']})")
        return self.reader.calendar.period(step, start, end)

    def metric_period(self, duration: Input) -> Period:
        """By the minute or longer."""
        period = self.period(duration)
        return period.at(max(period.step, Step.MINUTE))

    def page(self, paging: Input) -> slice:
        size = limits.within("pageSize", paging["pageSize"])
        number = limits.within(f"with pages of {size}, pageNum", paging.get("pageNum") or 1, limits.ROWS // size)
        return slice((number - 1) * size, number * size)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def _moments(self, text: str, step: Step) -> list[int]:
        """Two readings, which differ only where the clock was put back."""
        if _EPOCH_MS.fullmatch(text):
            return [int(text)]
        parts = _MOMENT.fullmatch(text) if len(text) == len(SPELLINGS[step]) else None
        if not parts:
            raise OapError(f"{text[:40]!r} does not fit step {step.name}, which is written {SPELLINGS[step]}")
        year, month, day, hour, minute, second = map(int, parts.groups("0"))
        try:
            local = dt.datetime(year, month, day, hour, minute, second, tzinfo=self.reader.calendar.zone)
        except ValueError as error:
            raise OapError(f"{text!r} is no date: {error}") from None
        if not 1900 <= year < 3000:
            raise OapError(f"{text!r} is not in the years 1900 to 2999")
        first, second = (int(local.replace(fold=fold).timestamp()) * 1000 for fold in (0, 1))
        return [first, max(first, second)]
