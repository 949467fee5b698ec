"""Pictures of token graphs, in which a node is a piece of a prompt and an edge is attention."""
