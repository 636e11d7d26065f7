"""`backtest`: what a table of labels would have earned as a portfolio, and whether by luck."""
