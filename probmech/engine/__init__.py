"""A forward sampler for NumPyro models on a CPU. It knows nothing of games."""
