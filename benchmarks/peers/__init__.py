"""These run in the Python that has the real NNI, and print their result as a line of JSON."""
