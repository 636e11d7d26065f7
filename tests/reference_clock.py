"""For the brute-force labeler: which bars count, and what the stamps after each one show."""

import functools
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

HOLES = {"after_gap": "gap", "possible_split": "split", "after_revision": "revised"}
MONTH = pd.Timedelta("30D").value


class Part(NamedTuple):
    """A stretch in which the market is open, in nanoseconds."""

    open: int
    close: int
    session_open: int
    session_close: int


@functools.cache
def parts_in(session, year):
    """From exchange_calendars, or from hours on every day."""
    first, last = f"{year - 1}-12-20", f"{year + 1}-12-31"
    if ":" not in session:
        import exchange_calendars

        days = exchange_calendars.get_calendar(session, start=first, end=last).schedule
        parts = []
        for day in days.itertuples():
            whole = day.open.value, day.close.value
            if pd.isna(day.break_start):
                parts.append(Part(*whole, *whole))
            else:
                parts.append(Part(whole[0], day.break_start.value, *whole))
                parts.append(Part(day.break_end.value, whole[1], *whole))
        return parts
    hours, zone = session.split()
    opens, closes = (pd.Timedelta(f"{hour}:00") for hour in hours.split("-"))
    closes += pd.Timedelta(days=int(closes <= opens))
    days = pd.date_range(first, last)
    edges = [
        (days + hour).tz_localize(zone).as_unit("ns").asi8.tolist() for hour in (opens, closes)
    ]
    return [Part(*whole, *whole) for whole in zip(*edges, strict=True)]


class Clock:
    def __init__(self, config, year):
        self.config = config
        self.parts = parts_in(config.session, year) if config.session else None
        #: A bar stamped at its close covers the moment before its stamp.
        self.shift = int(config.stamped == "close")
        self.interval, self.every, self.max_idle = (
            pd.Timedelta(duration).value if duration else None
            for duration in (config.interval, config.every, config.max_idle)
        )

    def next_part(self, stamp):
        return next(part for part in self.parts if part.close > stamp - self.shift)

    def is_inside(self, stamp):
        return not self.parts or self.next_part(stamp).open <= stamp - self.shift

    def last_before(self, moment):
        return moment - 1 + self.shift

    def period_last(self, stamp):
        is_weekly = self.every % pd.Timedelta(weeks=1).value == 0
        origin = pd.Timestamp("1970-01-05").value if is_weekly else 0
        part = self.next_part(stamp) if self.parts else Part(0, 0, origin, 2**63)
        number = (stamp - self.shift - part.session_open) // self.every
        end = part.session_open + (number + 1) * self.every
        return self.last_before(min(end, part.session_close))

    def due(self, stamp):
        """The first and last stamp that the next bar may have, or None if that is unknown."""
        if not self.parts or stamp + self.interval <= self.last_before(self.next_part(stamp).close):
            return stamp + self.interval, stamp + self.interval
        if ":" in self.config.session:  # any day may be a holiday
            return None
        part = self.parts[self.parts.index(self.next_part(stamp)) + 1]
        return part.open + self.shift, self.first_due(part)

    def first_due(self, part):
        return self.last_before(min(part.open + self.interval, part.close))

    def step(self, counted, before, bar, shares_stamps, longest):
        """Up to when we have had every bar, now that `bar` has come, and what went wrong."""
        sure, fault = bar["stamp"] - 1, None
        is_jump = bar["seq"] - before["seq"] != 1 and pd.notna(bar["seq"] - before["seq"])
        if is_jump and not self.is_inside(before["stamp"]):  # lost bars of the night are no loss
            is_jump = bar["stamp"] - self.shift >= self.next_part(before["stamp"]).open
        holes = ["misprint"] * (before["is_misprint"] and self.is_inside(before["stamp"]))
        holes += [reason for flag, reason in HOLES.items() if bar[flag] == 1] + ["gap"] * is_jump
        if holes:
            sure, fault = min(sure, before["stamp"] - shares_stamps), holes[0]
        usual = max(MONTH, 10 * longest)
        if longest and bar["stamp"] - before["stamp"] > usual:
            sure, fault = min(sure, before["stamp"] + usual), fault or "gap"
        if due := self.interval and self.due(counted["stamp"]):
            sure = min(sure, due[0] - 1)
            fault = fault or ("gap" if bar["stamp"] > due[1] else None)
        if self.max_idle and bar["stamp"] - before["stamp"] > self.max_idle:
            sure, fault = min(sure, before["stamp"] + self.max_idle), "idle"
        return sure, fault


def spells(bars, config):
    """One symbol's bars that count, cut wherever it starts afresh, with these further columns.

    sure: no bar up to this stamp came after it, or is missing.
    fault: why the windows that are open after it are censored, or "".
    outside: the bars after it that do not count.
    """
    clock = Clock(config, bars["time"].iloc[0].year)
    rows = bars.assign(stamp=[time.value for time in bars["time"]]).to_dict("records")
    found, spell, shares_stamps, longest = [], [], False, 0
    for before, bar in pairwise([None, *rows]):
        last = spell[-1] if spell else None
        if last and last["final"] != 1:
            sure, fault = clock.step(last, before, bar, shares_stamps, longest)
            longest = max(longest, bar["stamp"] - before["stamp"])
            if not last["fault"]:
                last["sure"] = max(last["sure"], sure)
            last["fault"] = last["fault"] or fault or ""
            last["passed"] = bar["stamp"] - 1
        if last and (last["final"] == 1 or fault == "idle"):
            found.append(spell)
            spell, last, shares_stamps, longest = [], None, False, 0
        if bar["is_misprint"] and clock.is_inside(bar["stamp"]):
            counted(clock, dict(bar), last, shares_stamps)  # it may show a session's late start
            if last:
                last["fault"] = last["fault"] or "misprint"
                last["outside"].append(bar)
        elif clock.is_inside(bar["stamp"]) or (last and bar["final"] == 1):
            shares_stamps |= bool(last) and bar["stamp"] == last["stamp"]
            spell.append(counted(clock, bar, last, shares_stamps) | {"outside": []})
            if before and before["is_misprint"] and not last:
                is_idle = clock.max_idle and bar["stamp"] - before["stamp"] > clock.max_idle
                spell[-1]["has_break"] |= not is_idle
        elif last:
            last["outside"].append(bar)
    return [finished(clock, own) for own in [*found, spell] if own]


def counted(clock, bar, last, shares_stamps):
    stamp = bar["stamp"]
    is_alone = clock.interval or (pd.isna(bar["seq"]) and not shares_stamps)
    bar |= {"sure": stamp - 1, "passed": stamp - 1, "fault": "", "session_close": 0}
    if is_alone and clock.config.deadline == "strict":
        bar["sure"] = stamp
    bar["reached"] = stamp if is_alone else stamp - 1
    is_new_session = False
    if clock.parts and clock.is_inside(stamp):
        part = clock.next_part(stamp)
        bar["session_close"] = part.session_close
        is_new_session = not last or last["session_close"] != part.session_close
        is_new_part = not last or clock.next_part(last["stamp"]) != part
        if last and is_new_part and clock.interval and stamp > clock.first_due(part):
            last["fault"] = last["fault"] or "gap"
    return bar | {"has_break": bool(is_new_session or (last and last["fault"]))}


def finished(clock, spell):
    exits = clock.parts and clock.config.overnight == "exit"
    period, period_last = -1, None
    for number, bar in enumerate(spell):
        is_last = number + 1 == len(spell)
        bar |= {"number": number, "period": number, "completes_period": True}
        if clock.every:
            if period_last is None or bar["stamp"] > period_last:
                period, period_last = period + 1, clock.period_last(bar["stamp"])
            reached = bar["stamp"] + clock.interval - 1 if clock.interval else bar["reached"]
            if reached >= period_last:
                bar["sure"] = max(bar["sure"], period_last)
            is_over = (is_last or spell[number + 1]["stamp"] > period_last) and bar["final"] != 1
            bar["period"] = period
            bar["completes_period"] = is_over and bar["sure"] >= period_last
            bar["ends_period"] = is_over and max(bar["passed"], reached) >= period_last
        bar["ends_session"] = bool(exits and bar["sure"] >= clock.last_before(bar["session_close"]))
    return pd.DataFrame(spell)
