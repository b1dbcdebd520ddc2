"""The posterior of the level and of a game's parameters, given observed play."""
