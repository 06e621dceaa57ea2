"""The towers, each of which maps an entity to a vector."""
