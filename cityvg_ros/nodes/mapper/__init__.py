"""The `mapper` node: it feeds a `MapBuilder` from topics."""
