"""The logic that all stores share: the operations, the commit planner and paging. It does no I/O."""
