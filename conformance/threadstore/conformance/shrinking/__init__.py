"""Turns a violation into a short counterexample, and attributes it to a rule."""
