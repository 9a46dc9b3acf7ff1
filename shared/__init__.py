"""What two or more services need, in sub-packages named for their subject."""
