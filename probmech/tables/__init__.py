"""A game's payoffs, apart from any agent or level."""
