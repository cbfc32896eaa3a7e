"""Queries files, benchmarks' labels, and the demo's scenes."""
