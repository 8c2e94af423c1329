"""An agent that runs a lab instrument and chooses each measurement itself."""
