"""What a strategic agent needs: its view of the game, and its solved policies."""
