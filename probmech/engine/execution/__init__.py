"""Run a program: on batches of random noise, or on every state of its noise."""
