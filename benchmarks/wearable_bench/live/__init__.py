"""Real-time benchmarks of `wearable run`, measured at a virtual sound card."""
