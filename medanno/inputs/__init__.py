"""From samples, or from the batches of any loader, to the batches that a module reads."""
