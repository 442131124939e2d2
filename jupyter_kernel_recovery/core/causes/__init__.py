"""One file for each cause's rule. `table` puts them in order."""
