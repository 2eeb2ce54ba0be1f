"""Collectives, and how the ranks of a command stop together."""
