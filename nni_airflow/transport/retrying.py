"""Tries a call to a cluster's API again when the fault is of the kind that passes."""

import tenacity

retrying = tenacity.retry(
    retry=tenacity.retry_if_exception_type(ConnectionError),
    wait=tenacity.wait_random_exponential(multiplier=0.25, min=0.1),
    stop=tenacity.stop_after_attempt(5) | tenacity.stop_after_delay(30),
    reraise=True,
)
