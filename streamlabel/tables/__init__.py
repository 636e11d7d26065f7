"""Tables of pandas, Polars and Arrow, in and out, and which of their columns is which."""
