"""The platforms that environments run on, behind one interface."""
