"""How likely the declared world and agent make the observed rounds."""
