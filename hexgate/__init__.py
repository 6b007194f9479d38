"""Role-based policy and a signed record for Google ADK agents."""
