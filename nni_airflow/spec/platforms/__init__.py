"""The `trainingService` blocks, one for each platform."""
