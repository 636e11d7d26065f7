"""Brings bars to the kernel and takes labels away. It knows NumPy, and no other table."""
