"""What several kinds of report share."""
