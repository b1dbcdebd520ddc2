"""One round of a game: the world, the actions, the outcome and the utilities."""
