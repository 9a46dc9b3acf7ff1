"""What a study export is, as plain data: its tables, its plan and its report."""
