"""The page on which a user reviews an alignment."""
