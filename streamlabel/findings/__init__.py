"""`check`: all that only looks odd in bars or settings. It is reported, and changes no label."""
