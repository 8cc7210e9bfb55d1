"""AMD's AI Engine."""
