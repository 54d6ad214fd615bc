"""An application's schemas, given as Pydantic types or as JSON Schemas, behind one interface."""
