"""Training of the two small street-crossing networks: the signal reader and the crosswalk detector."""
