"""Workers for the six parts of a study export."""
