"""Training the networks that find burned-in text: `python -m usjax.training.lettering FOLDER`."""
