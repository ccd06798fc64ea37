"""The input gate: from what users hold to a `Batch` that an engine can read."""
