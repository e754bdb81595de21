"""The passes that suit a Program at any stage."""
