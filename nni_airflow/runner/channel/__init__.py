"""How a runner gets commands and sends events."""
