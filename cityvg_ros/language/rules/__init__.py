"""The rule-based parser, which is the default."""
