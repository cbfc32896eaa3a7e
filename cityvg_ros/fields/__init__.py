"""SpatialReasoner's feature field, and the scene representations that carry it."""
