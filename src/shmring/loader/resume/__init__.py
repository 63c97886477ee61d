"""Checkpoints: what they hold, how it is gathered cheaply, and how it is stored."""
