"""Questions about one margin or one agent."""
