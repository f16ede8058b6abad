"""The guard, and the approvals that it asks for."""
