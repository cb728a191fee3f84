"""SavedModel and LiteRT export."""
