"""Pretrained networks, each loaded on first use."""
