"""The platform `remote`: machines that are reached over SSH."""
