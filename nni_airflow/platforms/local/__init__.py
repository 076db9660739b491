"""The platform `local`: the machine where dispatch runs."""
