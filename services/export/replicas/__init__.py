"""Read replicas: three providers behind one interface."""
