"""The tasks of a sweep that wait. They only read: clearing one reruns no trial."""
