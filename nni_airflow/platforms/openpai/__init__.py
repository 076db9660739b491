"""The platform `openpai`."""
