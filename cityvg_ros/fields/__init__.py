"""SpatialReasoner's language and instance fields, over the primitives of any scene representation."""
