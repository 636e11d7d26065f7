"""The service's clients: they publish bars and read labels without losing any."""
