"""The paper's experiments: planned as stages, run side by side, and judged against its claims."""
