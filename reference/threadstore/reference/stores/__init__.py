"""The five stores, and the planner API. To add a store, subclass `PlannedStore` and implement storage."""
