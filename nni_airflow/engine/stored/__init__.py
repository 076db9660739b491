"""What a run and its sweep keep in storage, and the state that it adds up to."""
