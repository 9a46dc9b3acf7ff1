"""Making a release the one that readers see, and dropping what no release needs."""
