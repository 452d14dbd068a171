"""Detector training: batches, losses, optimizers, weight transfer and the training loop."""
