"""The steps of a link. `fitlink.driver` runs them in order."""
