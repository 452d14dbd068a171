"""The flight log: every input and output of the guidance engine during a run, stored so that it can be replayed."""
