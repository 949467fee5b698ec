-- # Pictures: attnlake report

-- Where is each node drawn, in what colour and cluster? Holds the graphs that `report` or `graph` drew.
-- One row for each (key, layer, layout, node).
create view graph_nodes as
select model, family, realization, n, layer, layout, node, x, y, red, green, blue, cluster, high_frequency_share
from stored.keys
join stored.graph_nodes using (capture_id, n);

-- Which edges of the drawn graphs weigh more than 2/n?
-- One row for each (key, layer, source, target).
create view graph_edges as
select model, family, realization, n, layer, source, target, weight
from stored.keys
join stored.graph_edges using (capture_id, n);

-- What does the attention of the drawn graphs look like, in squares of `span` nodes?
-- One row for each (key, layer, query, key square).
create view attention_maps as
select model, family, realization, n, layer, query, key, span, weight
from stored.keys
join stored.attention_maps using (capture_id, n);
