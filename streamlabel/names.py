"""Which name stands for which field of a bar: one reading for frames, files and JSON messages.

It takes three steps. `spell_out` turns names into plain words, `match` finds each field among
them, and `choose` settles between rivals, such as a raw close and an adjusted one. Every field of
`schema.Bar` is known by its own name and by the aliases that the schema gives it.
"""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from unicodedata import normalize

from streamlabel.errors import InputError
from streamlabel.schema import BAR, QUOTED_CLOSES, QUOTES

#: The position of the column, or key, that holds each field.
Places = dict[str, int]
#: The same as the user gave it. None says that no column holds the field.
Chosen = Mapping[str, int | None]

PRICES = ("open", "high", "low", "close")
OHLCV = (*PRICES, "volume")
ADJUSTED = (*(f"adj_{field}" for field in OHLCV), "adj_divisor")
#: Adjusted prices have these in them already.
ACTIONS = ("split", "dividend")
#: Any of these can serve as the close.
CLOSES = ("close", "adj_close", "price")
#: The two sides of a quote. As fields, they are columns that may serve as `QUOTED_CLOSES`.
SIDES = ("bid", "ask")
#: A table with more columns than this is more likely a panel of tickers than a bar.
NARROW = 12
#: The symbol of bars that name none.
DEFAULT_SYMBOL = "asset"


def _words(*texts: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(" ".join(texts).split()))


#: Names in other languages, and those of single vendors. They rank after the schema's.
_MORE_NAMES = {
    "symbol": "tckrsymb sccode 股票代码 证券代码 代码 銘柄コード コード 종목코드 티커 тикер secid "
    "stkcd 股票代號 證券代號 股票名称 证券简称 名称 銘柄名 종목명",
    "time": "traddt date1 dlycaldt datadate 日期 交易日期 时间 日付 日時 年月日 날짜 일자 дата "
    "trddt dtyyyymmdd yyyymmdd",
    "open": "openprc dlyopen prcod opnpric abertura apertura 开盘 开盘价 開盤 開盤價 始値 시가 "
    "открытие ценаоткрытия opnprc",
    "high": "highestprice maxprice askhi dlyhigh prchd hghpric máximo máxima maximo "
    "最高 最高价 最高價 高値 고가 максимум максимальнаяцена hiprc",
    "low": "lowestprice minprice bidlo dlylow prcld lwpric mínimo mínima minimo "
    "最低 最低价 最低價 安値 저가 минимум минимальнаяцена loprc",
    "close": "prc dlyprc dlyclose prccd clspric 收盘 收盘价 收盤 收盤價 終値 종가 "
    "закрытие ценазакрытия clsprc 현재가",
    "volume": "totaltradedquantity tottrdqty ttltrdqnty ttltradgvol noofshrs noofshares "
    "turnovervol tradingvolume tradevolume tradedvolume dlyvol cshtrd "
    "成交量 成交股數 出来高 거래량 объем объём dnshrtrd",
    # OANDA's `bid.c`, and the `closeBid` of its older interface.
    **{f"{side}_{price}": f"{side}{price[0]} {price}{side}" for side in SIDES for price in PRICES},
}

#: The names of each field as `plain` spells them. Where a table has several, the first wins.
ALIASES = {
    **{
        name: _words(name.replace("_", ""), field.aliases, _MORE_NAMES.get(name, ""))
        for name, field in BAR.items()
    },
    # The time of day, where it has a column to itself.
    "clock": _words("time timeofday hour timestamp 时间 時刻 시간 время"),
    # A close in some tables and a trade's price in others.
    "price": _words("price last lastprice tradeprice"),
    "size": _words("size qty quantity amount"),
    "bid": _words("bid bidprice bidpx bestbid bestbidprice bid1 bidprice1 bidpx00 pxbid"),
    "ask": _words(
        "ask askprice askpx bestask bestaskprice ask1 askprice1 askpx00 pxask",
        "offer offerprice bestoffer",
    ),
    # Who began a trade. A column `side` serves as well.
    "aggressor": _words("aggressor aggressorside takerside"),
    "buyer_maker": _words("buyermaker isbuyermaker"),
    **{
        f"adj_{field}": _words(
            f"adj{field} adjusted{field} {field}adj {field}adjusted adjustment{field}"
        )
        for field in ("open", "high", "low", "volume")
    },
    "adj_close": _words(
        "adjclose adjustedclose closeadj closeadjusted adjusted 調整後終値 수정종가",
        "adjustmentclose 調整済み終値 終値調整値 修正後終値 修正終値 수정주가",
        "复权收盘价 前复权收盘价 后复权收盘价 收盘价前复权 收盘价后复权 還原收盤價",
        "adjcloseadjustedclosepriceadjustedforsplitsanddividendandorcapitalgaindistributions",
    ),
    # What a raw price is divided by to adjust it.
    "adj_divisor": _words("adjdivisor cfacpr dlycumfacpr ajexdi"),
    # Yahoo's. Its prices should have these splits in them already.
    "listed_split": _words("listedsplit stocksplits"),
    # These can tell the instruments of one symbol apart. A table may have several.
    "suffix": _words(
        "exchange exch exchangecode exchangename venue mic series contract contractmonth expiry",
        "expirydate expirydt xprydt expiration expirationdate expdate maturitydate deliverydate",
        "deliverymonth optiontype optiontyp optntp putcall callput right 交易所 거래소",
    ),
}
FIELD_NAMES = frozenset(alias for aliases in ALIASES.values() for alias in aliases)
CLOSE_NAMES = frozenset(alias for field in CLOSES for alias in ALIASES[field])
#: Not "amount", which is also a day's turnover.
TRADE_SIZES = ("size", "qty", "quantity")

#: Polygon's and Alpaca's keys. They are tickers too, so they count only as a set.
_LETTERS = {
    "t": "time",
    "o": "open",
    "h": "high",
    "l": "low",
    "c": "close",
    "v": "volume",
    "S": "symbol",
    "T": "symbol",
}
#: Binance's keys of a trade, which count only as a set too.
_TRADE_LETTERS = {"p": "price", "q": "qty", "T": "time", "m": "buyermaker", "s": "symbol"}

#: Open, high, low, close and perhaps volume, which count only as a set. Most are Investing.com's.
_TRANSLATIONS = [
    language.split()
    for language in (
        "eröffn hoch tief zuletzt",
        "apertura máximo mínimo último",
        "abertura máxima mínima último",
        "apertura massimo minimo ultimo",
        "ouv plushaut plusbas dernier",
        "açılış yüksek düşük şimdi",  # noqa: RUF001
        "откр макс мин цена объём",
        "开盘 高 低 收盘 交易量",
        "open max min close",
        "open highest lowest close",
        "first high low close",
        "first high low last",
    )
]

#: Their aliases are everyday words ("name", "day", "amount"), which a feature may be called too.
_LOOSELY_NAMED = ("symbol", "time", "clock", "price", "size")

_FOUND_APART = ("time", "clock", "suffix")
#: A channel's bounds are called so too.
_EXTREMES = ("max", "min", "highest", "lowest")

_QUOTING = frozenset((*SIDES, *QUOTES))
QUOTE_NAMES = frozenset(alias for field in _QUOTING for alias in ALIASES[field])
#: The side whose close a column of this name is.
SIDE_OF_CLOSE = {name: side for side in SIDES for name in ALIASES[side] + ALIASES[f"{side}_close"]}

_OF_A_TRADE = {
    "symbol": ("symbol",),
    "close": ("price", "close"),
    "volume": ("volume", "size"),
    "aggressor": ("aggressor", "side"),
    "buyer_maker": ("buyer_maker",),
}

_DECORATION = re.compile(r"^\d\w?\. |\([^()]*\)|\[[^\[\]]*\]|[\W_]")


@functools.lru_cache(maxsize=2**15)
def plain(name: str) -> str:
    """A column's name without case, punctuation, numbering or a unit in brackets."""
    return _DECORATION.sub("", name.strip().casefold())


def mapping_advice() -> str:
    """How to say which column is which."""
    fields = ",".join(f"{field}=COLUMN" for field in ("time", *OHLCV, "symbol"))
    return (
        f"Say which is which, by name or number, for each that it has: --map {fields} "
        "(fields={...} in Python), or for quotes bid=COLUMN,ask=COLUMN. If each column holds a "
        "symbol's closes, give --map close="
    )


def refuse_two_spellings(symbols: Collection[Any]) -> None:
    """Of one symbol. BCpC and BCPC are two, as some vendors write a preferred share."""
    for symbol in symbols:
        is_word = isinstance(symbol, str) and (symbol.islower() or symbol[1:].islower())
        if is_word and len(symbol) > 2 * symbol[0].isupper() and symbol.upper() in symbols:
            raise InputError(
                f"the symbols {symbol!r:.40} and {symbol.upper()!r:.40} differ only in case: "
                "spell them alike, or rename one if they are two"
            )
        composed = normalize("NFC", symbol) if isinstance(symbol, str) else symbol
        if composed != symbol and composed in symbols:
            raise InputError(f"the symbol {composed!r:.40} is encoded in two ways: spell it alike")


def listed(names: Sequence[Any]) -> str:
    """The first names, for an error message."""
    shown = [f"{name!r:.42}" for name in names[:30]]
    if len(names) > len(shown):
        shown.append("...")
    return ", ".join(shown) or "none"


def spell_out(names: Sequence[str]) -> list[str]:
    """Each name as a plain word, with sets of single letters and translations in English."""
    words = list(map(plain, names))
    # In capitals they are four tickers too.
    if set("ohlc") <= {name.lower() if len(names) <= NARROW else name for name in names}:
        return _spell_letters(names)
    if set("pqT") <= set(names):
        return [_TRADE_LETTERS.get(name, word) for name, word in zip(names, words, strict=True)]
    present = set(words)
    for language in _TRANSLATIONS:
        if present.issuperset(language[:4]):
            english = dict(zip(language, OHLCV, strict=False))
            return [english.get(word, word) for word in words]
    return words


def _spell_letters(names: Sequence[str]) -> list[str]:
    letters = dict(_LETTERS)
    if "S" in names:  # beside Alpaca's S, the T is the type of message
        letters["T"] = "type"
    # Only where there is a small t does the case of a letter tell anything.
    if "t" not in names:
        return [letters.get(name.lower(), plain(name)) for name in names]
    return [letters.get(name, plain(name)) for name in names]


def candidates(field: str, words: Mapping[int, str], features: Collection[int] = ()) -> list[int]:
    """The places whose word is a name of the field, the likeliest first."""
    aliases = ALIASES[field]
    places = [place for place, word in words.items() if word in aliases]
    if field in _LOOSELY_NAMED:
        places = [p for p in places if p not in features or words[p] in (field, "ticker")]
    return sorted(places, key=lambda place: aliases.index(words[place]))


def match(
    names: Sequence[str],
    words: Mapping[int, str],
    chosen: Chosen | None = None,
    features: Collection[int] = (),
) -> Places:
    """The place of each field but the time, which takes a look at the values to find.

    `words` are those of `spell_out`, for the places that are on offer. What the user has `chosen`
    stands. `features` are the places that the user named as features.
    """
    chosen = chosen or {}
    free = {place: word for place, word in words.items() if place not in chosen.values()}
    if any(plain(names[place]) in _EXTREMES for place in features):
        free = {place: word for place, word in free.items() if plain(names[place]) not in _EXTREMES}
    present = set(free.values())
    found: Places = {}

    def look_for(fields: Iterable[str]) -> None:
        for field in fields:
            if field in chosen or present.isdisjoint(ALIASES[field]):
                continue
            if places := candidates(field, free, features):
                alike = [place for place in places if free[place] == free[places[0]]]
                found[field] = _one_of(field, alike, names, free[places[0]])

    look_for(field for field in ALIASES if field not in _FOUND_APART and field not in _QUOTING)
    # Yahoo's "Dividends" are not in its close only when there is an adjusted close beside it.
    if "adj_close" in found and "dividend" not in chosen:
        for place, word in free.items():
            if word == "dividends":
                found.setdefault("dividend", place)

    # The user's choice is not to be replaced by the table's own close, adjusted or not.
    close = chosen.get("close")
    if close is not None and (side := SIDE_OF_CLOSE.get(words.get(close, ""))):
        # One side's close goes with that side's range, and not with that of another close.
        for price in {"open", "high", "low"}.difference(chosen):
            if own := candidates(f"{side}_{price}", free):
                found[price] = own[0]
            elif not present.isdisjoint(CLOSE_NAMES):
                found.pop(price, None)
    if close is not None or chosen.get("price") is not None:
        found.pop("close", None)
        found.pop("price", None)
        if close is None or words.get(close) not in ALIASES["close"]:
            found.pop("adj_close", None)
    for field, choice in chosen.items():
        if choice is not None and field not in _FOUND_APART:
            found[field] = choice
    if not (present.isdisjoint(QUOTE_NAMES) and _QUOTING.isdisjoint(chosen)):
        look_for(_quotes_that_count(found, chosen, words))
        _pair_quotes(found)
        if any(chosen.get(side) is not None for side in SIDES) and not has_quotes(found):
            raise InputError(
                "quotes need both sides: name them by --map bid=COLUMN,ask=COLUMN, or take one "
                "as the close by --map close=COLUMN (fields={...} in Python)"
            )
    return found


def _quotes_that_count(found: Places, chosen: Chosen, words: Mapping[int, str]) -> Sequence[str]:
    """Those to look for by name. A plain bid and ask beside another price count on request."""
    if any(chosen.get(side, 0) is None for side in SIDES):
        return ()
    if not found.keys().isdisjoint(SIDES):
        return (*QUOTES, *SIDES)
    # The user has named another close, or has said that the table is wide.
    is_other = "close" in chosen and words.get(found.get("close", -1)) not in ALIASES["close"]
    if (is_other or chosen.get("price") is not None) and _QUOTING.isdisjoint(found):
        return ()
    return (*QUOTES, *SIDES) if found.keys().isdisjoint((*PRICES, *CLOSES)) else QUOTES


def _pair_quotes(found: Places) -> None:
    """A bid and an ask serve as their sides' closes. One side alone is left beside a close."""
    for side, close in zip(SIDES, QUOTED_CLOSES, strict=True):
        if side in found:
            found.setdefault(close, found.pop(side))
    if has_quotes(found):
        return
    if has_close(found):
        for field in QUOTES:
            found.pop(field, None)
    elif {field.partition("_")[0] for field in QUOTES if field in found} == set(SIDES):
        lacking = next(close for close in QUOTED_CLOSES if close not in found)
        raise InputError(
            f"there are bids and asks, but no {lacking}: name it by --map {lacking}=COLUMN, or "
            "take one side alone by --map close=COLUMN (fields={...} in Python)"
        )


def last_beside_quotes(words: Mapping[int, str], chosen: Chosen) -> list[int]:
    """The places of a trade's price that keeps a plain bid and ask from counting."""
    if chosen.keys().isdisjoint(CLOSES) and all(candidates(side, words) for side in SIDES):
        return candidates("price", words)
    return []


def has_quotes(found: Collection[str]) -> bool:
    return all(name in found for name in QUOTED_CLOSES)


def has_close(found: Collection[str], closes: Collection[str] = CLOSES) -> bool:
    """Whether these fields give a bar a close: one of `closes`, or a bid's and an ask's."""
    return not set(closes).isdisjoint(found) or has_quotes(found)


def _one_of(field: str, alike: list[int], names: Sequence[str], word: str) -> int:
    """Of columns such as "close" and "close(-1)", the one without decoration."""
    bare = [place for place in alike if names[place].strip().casefold() == word]
    # MetaStock's "first" is the open, and the "open" beside it may be the close before.
    rivals = alike if "first" in (plain(names[place]) for place in alike) else bare or alike
    # Charts export an indicator's "High" after the bar's, and volumes in two currencies.
    repeated = len({names[place] for place in rivals}) == 1 and field != "close"
    if len(rivals) > 1 and not repeated and field not in ("volume", "size"):
        raise InputError(
            f"several columns could be the {field}: {listed([names[place] for place in rivals])}. "
            f"Keep one, or say which by --map {field}=COLUMN (fields={{...}} in Python)"
        )
    return rivals[0]


def choose(found: Places, adjust: bool, chosen: Collection[str] = ()) -> Places:
    """The fields to read, of those that `match` found. A price serves as `close`.

    With `adjust`, the adjusted prices stay beside the raw ones, and splits and dividends go.
    """
    fields = dict(found)
    if "price" in fields:
        fields.setdefault("close", fields.pop("price"))
    size = fields.pop("size", None)
    if size is not None and "size" in chosen:
        fields["volume"] = size
    elif size is not None and "high" not in fields:
        fields.setdefault("volume", size)

    unwanted: Iterable[str] = ADJUSTED
    if "adj_close" in fields:
        fields.pop("adj_divisor", None)
    if "adj_close" in fields and "close" not in fields:
        if has_quotes(fields):
            raise InputError(
                "there is an adjusted close, but no close to put the quotes on its basis. If they "
                "are, leave it out by --map adj_close= (fields={'adj_close': None} in Python)"
            )
        if fields.keys() & {"open", "high", "low"} and "adj_high" not in fields:
            raise InputError(
                "there is an adjusted close, but no close to put the open, high and low on its "
                "basis: if they are, say so by --map close=COLUMN (fields={...} in Python)"
            )
        for field in OHLCV:
            if f"adj_{field}" in fields:
                fields[field] = fields.pop(f"adj_{field}")
        unwanted = ACTIONS
    elif fields.keys() & {"adj_close", "adj_divisor"} and adjust:
        unwanted = ACTIONS
    for field in unwanted:
        fields.pop(field, None)
    if "split" in fields or "split" in chosen:
        fields.pop("listed_split", None)
    return fields


def choose_for_trades(found: Places, chosen: Collection[str] = ()) -> Places:
    """A trade's symbol, its price as `close` and its size as `volume`, as far as they are there.

    Its side is in `aggressor` or in `buyer_maker`, unless the user said that no column holds it.
    Ticks of quotes have `QUOTED_CLOSES` instead, and the bid as `close` too.
    """
    fields = {}
    for field, rivals in _OF_A_TRADE.items():
        present = [name for name in rivals if name in found]
        preferred = [name for name in present if name in chosen] or present
        if preferred:
            fields[field] = found[preferred[0]]
    if has_quotes(found):
        kept = {field: fields[field] for field in ("symbol", "volume") if field in fields}
        return kept | {"close": found["bid_close"]} | {name: found[name] for name in QUOTED_CLOSES}
    if "side" in chosen and "side" not in found:
        fields.pop("aggressor", None)
        fields.pop("buyer_maker", None)
    elif "aggressor" in fields and "buyer_maker" in fields:
        del fields["aggressor" if "buyer_maker" in chosen else "buyer_maker"]
    return fields


def unnested(record: dict[str, Any]) -> dict[str, Any]:
    """OANDA's `{"bid": {"c": 1}}` as `{"bid.c": 1}`. Its `mid` holds the bar's own prices."""
    for key in (*SIDES, "mid"):
        if isinstance(inner := record.get(key), dict):
            prefix = "" if key == "mid" else f"{key}."
            rest = {name: value for name, value in record.items() if name != key}
            record = {prefix + name: value for name, value in inner.items()} | rest
    return record


def locate(names: Sequence[str], name: str) -> int | None:
    """The place of the column that a user named, in any spelling or by its number from 1."""
    for spell in (str, str.casefold, plain):
        spelled = [spell(other) for other in names]
        if spell(name) and spell(name) in spelled:
            return spelled.index(spell(name))
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    return None


def read_choices(given: Any) -> dict[str, str | None]:
    """A user's `fields`, as the name of each field's column or None. Raises ValueError."""
    if not isinstance(given, Mapping | None):
        raise ValueError("must map fields to columns, such as {'close': 'Ultimo'}")
    choices: dict[str, str | None] = {}
    for key, value in (given or {}).items():
        # {"bid": "close"} makes a column of bids the close.
        is_renamed = key in _QUOTING and value in (*PRICES, "price")
        if key in ALIASES and not is_renamed:
            choices[key] = None if value is None else str(value)
        elif isinstance(value, str) and value in ALIASES:  # as for `DataFrame.rename`
            choices[value] = str(key)
        else:
            raise ValueError(f"{key!r} is not one of the fields {', '.join(ALIASES)}")
    return choices


@functools.lru_cache(maxsize=256)
def resolve_keys(
    keys: tuple[str, ...], fields: tuple[tuple[str, str | None], ...] = ()
) -> Mapping[str, str]:
    """The key of a JSON object that holds each field of `Bar`. Do not change the result.

    `fields` pairs a field with its key, or with None if no key holds it. A field that has no key
    is left out, even the time or the close. Raises InputError if the keys are ambiguous.

    A raw close goes before an adjusted one, whose basis would shift under a stream.
    """
    words = dict(enumerate(spell_out(keys)))
    chosen = {field: keys.index(key) if key in keys else None for field, key in fields}
    places = choose(match(keys, words, chosen), adjust=False, chosen=chosen)
    free = {place: word for place, word in words.items() if place not in chosen.values()}
    times = [chosen["time"]] if "time" in chosen else candidates("time", free)
    if times and times[0] is not None:
        places["time"] = times[0]
    return {field: keys[place] for field, place in places.items()}
