"""What a hypothesis is: priors, noise, models, settings and measurements."""
