"""`ihtox tune`: searching a remedy's settings within a cost budget, and confirming the pick."""
