"""Training the network that finds burned-in text: `python -m usjax.training.lettering FOLDER`."""
