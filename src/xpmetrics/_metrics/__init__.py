"""The definitions, by family. The last lines of each docstring fill the manual's table."""
