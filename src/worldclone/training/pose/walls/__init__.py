"""The mapping stage of the wall renderer."""
