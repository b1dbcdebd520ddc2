"""From random bits to draws of a distribution, and the exact probabilities of finite ones."""
