"""Another look at a run's data: by other methods, or under other assumptions."""
