"""Files to bars, trades to bars, and tables to files."""
