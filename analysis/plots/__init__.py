"""Pictures of maps and trees."""
