"""Training the network that weighs the tracker's evidence: `python -m usjax.training.tracker FOLDER`."""
