"""What trials report: through NNI's metrics file, or in their printed lines."""
