"""The compiled rules and the engine that owns their state. No clock, I/O, asyncio or pandas."""
