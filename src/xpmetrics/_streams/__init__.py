"""Scoring data that arrives in batches."""
