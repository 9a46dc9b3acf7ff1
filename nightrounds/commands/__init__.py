"""The commands, a module for each subject. Each imports what is heavy only when it runs."""
