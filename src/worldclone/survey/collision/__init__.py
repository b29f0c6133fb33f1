"""Where the agent may stand."""
