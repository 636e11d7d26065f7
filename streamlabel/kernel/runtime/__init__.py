"""How the kernel is compiled, and how it reaches memory."""
