"""The state file: its journal, checkpoints and logs."""
