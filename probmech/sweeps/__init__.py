"""Questions that solve many settings of one model."""
