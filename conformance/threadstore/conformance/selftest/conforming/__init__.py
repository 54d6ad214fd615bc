"""Conforming variants: correct stores with unusual behaviour that the contract allows."""
