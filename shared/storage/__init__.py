"""Files in a folder or a Cloud Storage bucket, behind one interface."""
