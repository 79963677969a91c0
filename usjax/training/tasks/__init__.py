"""What the loop needs to know about each network: one module for each."""
