"""The training loop of every task, and the command that runs it."""
