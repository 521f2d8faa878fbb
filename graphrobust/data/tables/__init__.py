"""Users' tables: their layout, their columns and their numbers."""
