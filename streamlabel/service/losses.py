"""Finds the symbols that lose most of their windows, or most of their bars.

Each symbol that has lost something has a balance: censored windows are set against its labels, and
refused bars against those that counted. It is reported once it has lost `OCCASIONS` times while it
was behind, and until it has caught up. So one hole is no news, however many windows it censors.

A sound symbol costs nothing: what it has kept is looked up only when it loses, or is reported.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamlabel.wire.protocol import Unlabelled

OCCASIONS = 5
#: So much is carried over from earlier losses, which bounds the time that a recovery takes.
CARRIED = 20
#: Balances are kept for this many symbols that are not in memory, since anyone can make up more.
MAX_ABSENT = 20_000

#: By the reason for censoring: the cause, and the remedy.
_CENSORED = {
    "gap": (
        "bars are missing, late or refused",
        "Check the feed's seq and the setting interval; for late bars, raise reorder or set settle",
    ),
    "revised": (
        "its bars are revised after they have counted",
        'Set settle to the time that corrections take, or mark forming bars "closed": false',
    ),
    "misprint": (
        "its prices leap away and back",
        "Check that two instruments do not share the symbol, or raise the setting misprint",
    ),
    "split": ("its bars are marked possible_split", "Send each split, or adjusted prices"),
    "idle": ("it pauses for longer than max_idle", "Raise max_idle"),
    "empty": (
        "no bar comes between entry and deadline",
        'Make the horizon longer than a bar, or set overnight = "hold"',
    ),
    "crossed": (
        "profit_price or stop_price lies on the wrong side of the entry",
        "Check the side, and that the prices are on the basis of the bars",
    ),
    "warmup": (
        "its signals come while it has no volatility",
        "Send some history first, or set volatility to a number",
    ),
}
_OUT_OF_ORDER = (
    "Send its bars in order, or raise reorder. If that last stamp is a stray one, "
    'close the symbol with "forget": true'
)
_UNFIT = "Mend what its publisher sends"


class Account(NamedTuple):
    symbol: str
    #: The rules whose windows it counts, or None for the symbol's bars.
    name: str | None


class Balance:
    __slots__ = ("behind", "causes", "detail", "kept", "largest", "occasions")

    def __init__(self) -> None:
        #: The total of what the symbol had kept, when that was last looked up.
        self.kept = 0
        self.detail = ""
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.behind = 0
        self.occasions = 0
        #: The most that it has lost at once.
        self.largest = 0
        self.causes: Counter[str] = Counter()

    def keep(self, total: int) -> None:
        self.behind -= total - self.kept if total >= self.kept else total
        self.kept = total
        if self.behind <= 0:
            self._start_afresh()


class Losses:
    def __init__(self, kept: Callable[[Account], int | None]) -> None:
        """`kept` gives the total of a symbol's labels or bars, or None if it is not in memory."""
        self._kept = kept
        self._balances: dict[Account, Balance] = {}
        #: The oldest comes first in both.
        self._absent: dict[Account, None] = {}
        self._behind: dict[Account, None] = {}

    def lose(self, account: Account, sizes: list[int], cause: str, detail: str = "") -> None:
        """`sizes` says how much it has lost on each occasion."""
        balance = self._balances.get(account)
        if balance is None:
            balance = self._balances[account] = Balance()
        balance.behind += sum(sizes)
        balance.occasions += len(sizes)
        balance.largest = max(balance.largest, *sizes)
        balance.causes[cause] += sum(sizes)
        balance.detail = detail
        kept = self._kept(account)
        if kept is None:
            self._note_absent(account)
        else:
            self._absent.pop(account, None)
            balance.keep(kept)
        if balance.occasions >= OCCASIONS:
            self._behind[account] = None

    def leave(self, account: Account) -> None:
        """The symbol is about to leave memory, and may come back."""
        if balance := self._balances.get(account):
            if account.name is not None:  # its count of labels starts again
                balance.keep(self._kept(account) or 0)
                balance.kept = 0
            self._note_absent(account)

    def forget(self, account: Account) -> None:
        self._balances.pop(account, None)
        self._absent.pop(account, None)
        self._behind.pop(account, None)

    @property
    def symbols(self) -> set[str]:
        """Those that are behind."""
        return {account.symbol for account in self._behind}

    def is_behind(self, account: Account) -> bool:
        return account in self._behind

    def review(self) -> Iterator[Account]:
        """Those that are to be reported, once all that they have kept is allowed for."""
        for account in list(self._behind):
            balance = self._balances[account]
            if (kept := self._kept(account)) is not None:
                self._absent.pop(account, None)
                balance.keep(kept)
            balance.behind = min(balance.behind, balance.largest + CARRIED)
            if balance.occasions >= OCCASIONS:
                yield account
            else:
                del self._behind[account]

    def describe(self, account: Account) -> Unlabelled | None:
        balance = self._balances.get(account)
        if balance is None or balance.occasions < OCCASIONS:
            return None
        [(reason, _)] = balance.causes.most_common(1)
        if account.name is None:
            detail = "".join(filter(str.isprintable, balance.detail))  # it may quote the input
            cause = f"most of its bars are refused: {detail}"
            remedy = _OUT_OF_ORDER if reason == "out_of_order" else _UNFIT
        else:
            why, remedy = _CENSORED[reason]
            cause = f"most of its windows under {account.name!r} are censored as {reason}: {why}"
        return Unlabelled(account.symbol, account.name, reason, cause, remedy)

    def _note_absent(self, account: Account) -> None:
        self._absent.pop(account, None)
        self._absent[account] = None
        if len(self._absent) > MAX_ABSENT:
            self.forget(next(iter(self._absent)))
