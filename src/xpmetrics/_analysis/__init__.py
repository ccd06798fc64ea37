"""Understanding a score: its confidence interval, a paired comparison, and a report."""
