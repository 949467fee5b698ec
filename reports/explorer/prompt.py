"""The page of one prompt, perhaps with a second beside it, and the inspect view that it holds in a frame."""

from dataclasses import dataclass
from typing import Any

from attnlake.queries.stored import quote
from attnlake.reports.explorer.address import Address, prompt_address
from attnlake.reports.explorer.live_lake import Moment
from attnlake.reports.explorer.page import Cell, Page
from attnlake.reports.pages import inspection
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key

_VIEW_SETTINGS = ("layer", "head", "node")
_SECOND = "2"
"""The suffix of the second prompt's settings."""
_MOST_COMPANIONS = 12


@dataclass(frozen=True)
class Side:
    """One of the prompts on the page."""

    key: Key
    suffix: str
    query: str
    facts: dict[str, Any]
    """The key's row of `results`, without the key and the nulls."""
    frame: Address
    """The address of its inspect view."""


def page(moment: Moment, address: Address) -> Page:
    key = _key(address)
    sides = [_side(moment, address, key, "")]
    if second := _second_key(moment, address):
        sides.append(_side(moment, address, second, _SECOND))
    alone = address.adding([], instead_of=[name + _SECOND for name in (*Key._fields, *_VIEW_SETTINGS)])
    companions = [
        (reason, other, alone.set(**{name + _SECOND: value for name, value in other._asdict().items()}))
        for reason, other in _companions(moment, key)
    ]
    values = {"sides": sides, "alone": alone, "companions": companions, "cell": Cell.of}
    return Page(f"{key.family}, realization {key.realization}", values)


def inspect_view(moment: Moment, address: Address) -> str:
    """Return the inspect page of a key. It fetches its other layers and its heads as they are chosen."""
    layer = address.whole_number("layer")
    return moment.lake.retry_if_changed(
        lambda: inspection.live_page(moment.lake, _key(address), layer, moment.sql)
    )


def inspect_layer(moment: Moment, address: Address) -> dict[str, Any]:
    return inspection.live_layer(moment.lake, _key(address), address.whole_number("layer") or 0)


def inspect_head(moment: Moment, address: Address) -> dict[str, Any]:
    layer, head = (address.whole_number(name) or 0 for name in ("layer", "head"))
    return inspection.live_head(moment.lake, _key(address), layer, head)


def _key(address: Address) -> Key:
    if (key := address.key()) is None:
        raise AttnlakeError("This address names no whole key. Click a row or a point on the Prompts page.")
    return key


def _second_key(moment: Moment, address: Address) -> Key | None:
    """Return the second prompt's key. If its n is not given, take the first's or else its longest."""
    if address.get(f"family{_SECOND}") is None or address.get(f"n{_SECOND}"):
        return address.key(_SECOND)
    if (guess := address.set(**{f"n{_SECOND}": address.get("n")}).key(_SECOND)) is None:
        return None
    lengths = [entry.key.n for entry in moment.catalog.keys.where(**guess.run._asdict())]
    return guess if guess.n in lengths else guess._replace(n=max(lengths, default=guess.n))


def _is_key(key: Key) -> str:
    names = f"model = {quote(key.model)} and family = {quote(key.family)}"
    return f"{names} and realization = {key.realization} and n = {key.n}"


def _side(moment: Moment, address: Address, key: Key, suffix: str) -> Side:
    query = f"from results\nwhere {_is_key(key)}"
    if (rows := moment.sql(query)).is_empty():
        moment.lake.capture(key)  # This says which part of the key is unknown.
        raise AttnlakeError(f"The key ({key}) has only just been made. Reload the page.")
    row = rows.drop(*Key._fields, "history_id").row(0, named=True)
    # The second prompt opens at the first's layer and head, until it has been given its own.
    view = {
        name: address.get(name + suffix, None if name == "node" else address.get(name))
        for name in _VIEW_SETTINGS
    }
    frame = Address("inspect", prompt_address(key, **view).settings)
    return Side(key, suffix, query, {name: value for name, value in row.items() if value is not None}, frame)


def _companions(moment: Moment, key: Key) -> list[tuple[str, Key]]:
    """Return the keys that are worth seeing beside this one, each with the reason why."""
    query = f"""
        with own as (
            select model, family, realization, n, record
            from stored.keys join stored.sources using (family, realization)
            where {_is_key(key)}
        ),
        donors as (select donor from effects where {_is_key(key)} and mean_over is null),
        others as (
            select other.model, other.family, other.realization, other.n, case
                when other.family = own.family and other.model = own.model then null
                when not is_whole and other.n <> own.n then null
                when other.family = own.family then 'Another model'
                when other.model <> own.model then null
                when other.family in (from donors) then 'The donor of its patches'
                when sources.record = own.record then 'From the same record'
            end as reason
            from stored.keys as other
            join stored.sources using (family, realization)
            join stored.families using (family)
            join own on other.realization = own.realization or sources.record = own.record
        )
        select reason, model, family, realization, n
        from others
        where reason is not null and (realization = {key.realization} or reason = 'From the same record')
        order by reason desc, model, family, realization, n
        limit {_MOST_COMPANIONS}"""
    return [(reason, Key(*other)) for reason, *other in moment.sql(query).rows()]
