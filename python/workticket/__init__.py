"""One admission decision and a revocable ticket for each unit of AI-agent work."""
