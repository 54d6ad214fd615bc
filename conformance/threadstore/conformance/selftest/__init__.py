"""Stores that measure the verifier: it must fail each mutant and pass each conforming variant."""
