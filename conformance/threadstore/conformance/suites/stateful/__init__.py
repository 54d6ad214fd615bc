"""Generated histories: a Hypothesis state machine whose calls the oracle checks."""
