"""External coding agents, spoken to in the Agent Client Protocol."""
