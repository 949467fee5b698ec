"""The explorer's first page: what the lake holds, what is pending, and what to try next."""

from attnlake.reports.explorer.address import Address
from attnlake.reports.explorer.live_lake import Moment
from attnlake.reports.explorer.page import Page, Table
from attnlake.store.definitions import tables

_QUERIES = {
    "Models": "select model, checkpoint, revision, dtype, lead\nfrom models\norder by model",
    "Families": """\
select
    model, family, kind, count(distinct realization) as realizations, min(n) as shortest, max(n) as longest,
    count(*) as keys, count(*) filter (has_tensors) as with_tensors
from keys
join families using (family)
group by model, family, kind
order by model, family""",
    "History": """\
select date_trunc('second', time) as "time (UTC)", finished, round(seconds, 1) as seconds, command_line
from history
order by time desc
limit 20""",
}


def page(moment: Moment, _: Address) -> Page:
    return Page(
        "Overview",
        {
            "tables": {title: Table.of(query, moment.sql(query)) for title, query in _QUERIES.items()},
            "pending": moment.families.filter(moment.families["pending"] > 0).to_dicts(),
            "has_heads": moment.has_rows(tables.HEAD_STATS.name),
            "has_edits": moment.has_edits,
        },
    )
