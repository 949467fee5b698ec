"""The Heads page: a map of layers by heads for one measure or edit, and the prompts behind one cell."""

from typing import NamedTuple

import polars as pl

from attnlake.queries import schema
from attnlake.reports.charts.head_map import HeadMap
from attnlake.reports.charts.palette import Palette
from attnlake.reports.explorer.address import Address
from attnlake.reports.explorer.filters import NO_VALUE
from attnlake.reports.explorer.head_sources import EDITS, MENUS, Source, choices, sources
from attnlake.reports.explorer.live_lake import Moment
from attnlake.reports.explorer.page import Figure, Page, Table
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import counted

_PROMPTS = 20


class Menu(NamedTuple):
    name: str
    options: list[str]
    value: str


def page(moment: Moment, address: Address) -> Page:
    if (offered := choices(moment)).is_empty():
        raise AttnlakeError(
            "The lake has nothing on single heads yet. `attnlake ingest --heads stats` measures them, and "
            "`attnlake intervene --edit head=all` ablates each in turn."
        )
    menus = _menus(offered, address)
    chosen = {menu.name: menu.value for menu in menus}
    shown = [menu for menu in menus if menu.options != [NO_VALUE]]
    address = address.set(**dict.fromkeys(MENUS) | {menu.name: menu.value for menu in shown})
    source = sources(moment)[chosen["view"]]
    layer, head = address.whole_number("layer"), address.whole_number("head")
    values = {
        "menus": shown,
        "meaning": _meaning(source, chosen["measure"]),
        "layer": layer,
        "head": head,
        "is_of_edits": source is EDITS,
        "table": layer
        and head
        and _strongest(moment, source, chosen, layer, head, bool(address.get("weakest"))),
    }
    return Page("Heads", values, _map(moment, source, chosen, address))


def _menus(offered: pl.DataFrame, address: Address) -> list[Menu]:
    """Set each menu as the address asks, if the menus before it allow that, or else to its first value."""
    menus = []
    for name in MENUS:
        options = offered[name].unique(maintain_order=True).to_list()
        first = "none" if name == "control" and "none" in options else options[0]
        asked = address.get(name) or first
        menus.append(menu := Menu(name, options, asked if asked in options else first))
        offered = offered.filter(pl.col(name) == menu.value)
    return menus


def _meaning(source: Source, measure: str) -> str:
    meanings = {view.name: view.meanings for view in schema.views()}
    return meanings.get("effect_summary" if measure == "restored" else source.view, {}).get(measure, "")


def _map(moment: Moment, source: Source, chosen: dict[str, str], address: Address) -> Figure:
    measure, condition = chosen["measure"], source.condition(chosen)
    view, value, count = source.view, source.sql(measure), f"count({source.sql(measure)})"
    if source is EDITS:
        view, count = "effect_summary", "max(realizations)"
        value = measure if measure == "restored" else f"{measure}_mean"
        condition += f"\n    and {source.sample}"
    query = (
        f"select {source.selected('layer', 'head')}, avg({value}) as mean, {count} as prompts\n"
        f"from {view}\nwhere {condition}\ngroup by all\norder by all"
    )
    rows = moment.sql(query)
    fewest, most = rows["prompts"].min(), rows["prompts"].max()
    assert isinstance(most, int)
    over = counted(most, "prompt") if fewest == most else f"{fewest!r} to {most} prompts"
    telling = (menu for menu in ("n", *source.menus) if chosen[menu] not in (NO_VALUE, "none", "all"))
    title = " · ".join([measure, *(f"{menu} {chosen[menu]}" for menu in telling)])
    is_signed = source is EDITS and measure != "kl"
    labelled = rows.with_columns(model=pl.lit(chosen["model"]), family=pl.lit(chosen["family"]))
    chart = HeadMap(("model", "family"), is_signed)(labelled, Palette(moment.catalog), title)
    links = {
        f"{layer} {head}": str(address.set(layer=layer, head=head))
        for layer, head in rows["layer", "head"].rows()
    }
    caption = f"Each cell sums up {over}. Click a head to see the prompts on which it is strongest."
    return Figure(chart, query, links, ("layer", "head"), caption)


def _strongest(
    moment: Moment, source: Source, chosen: dict[str, str], layer: int, head: int, weakest: bool
) -> Table:
    """Return the prompts with the head's largest values. An edit's go by size, whatever their sign."""
    measure = "logit_diff_change" if chosen["measure"] == "restored" else chosen["measure"]
    value = source.sql(measure)
    place = f"{source.sql('layer')} = {layer} and {source.sql('head')} = {head}"
    if source is EDITS:
        place = f"head_name = 'L{layer - 1}H{head - 1}'"
    order = f"{'abs(value)' if source is EDITS else 'value'}{'' if weakest else ' desc'}, realization, n"
    query = (
        f"with strongest as (\nselect model, family, realization, n, {value} as value\nfrom {source.view}\n"
        f"where {source.condition(chosen)}\n    and {place}\n    and {value} is not null\n"
        f"order by {order}\nlimit {_PROMPTS}\n)\n"
        "select strongest.value, text, response, model, family, realization, n\n"
        "from strongest\njoin results using (model, family, realization, n)\n"
        f"order by {order.replace('value', 'strongest.value')}"
    )
    rows = moment.sql(query).rename({"value": measure if measure not in ("text", "response") else "value"})
    return Table.of(
        query, rows.drop("response") if not rows["response"].count() else rows, layer=layer, head=head
    )
