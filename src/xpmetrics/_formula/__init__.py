"""What a metric is made of: expressions, the statistics in them, and how those merge."""
