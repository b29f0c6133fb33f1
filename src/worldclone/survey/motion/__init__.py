"""Motion models: what an action does to the agent's pose."""
