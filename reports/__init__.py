"""Charts and pages of a lake's results. Each folder imports only those before it in this list:

`charts` turns a table into a chart, `token_graphs` draws attention as graphs, `figures` lists the report's
queries with their charts, and `pages` puts whole pages together.
"""
