"""The events, and the broker that carries them."""
